"""Gives what was written anew the permissions that writing in place would have kept."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ._disk import REFUSED, names_in
from ._errors import CheckpointError
from ._lookup import exists, is_dir, is_symlink

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")


@contextmanager
def _where_possible() -> Iterator[None]:
    """Only root gives files away, and exFAT or a bucket has no modes."""
    try:
        yield
    except OSError as error:
        if error.errno not in (*REFUSED, errno.ENODATA):
            raise


def make_private(folder: Path) -> None:
    with _where_possible():
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~0o077)


def copy_permissions(old: Path, new: Path) -> None:
    wanted, found = old.stat(), new.stat()
    if wanted.st_gid != found.st_gid:
        with _where_possible():
            os.chown(new, -1, wanted.st_gid)
    if wanted.st_uid != found.st_uid:
        with _where_possible():
            os.chown(new, wanted.st_uid, -1)
    for acl in _ACLS if hasattr(os, "getxattr") else ():
        with _where_possible():
            os.setxattr(new, acl, os.getxattr(old, acl))
    if wanted.st_mode != found.st_mode:
        with _where_possible():
            new.chmod(stat.S_IMODE(wanted.st_mode))


def inherit(new: Path, old: Path) -> None:
    """For `new` and all below it. It refuses to put a file in a folder's place, or the reverse."""
    if not exists(old):
        return
    is_folder = not is_symlink(new) and is_dir(new)
    if is_folder != (not is_symlink(old) and is_dir(old)):
        kinds = ("is not a folder", "one") if is_folder else ("is a folder", "something else")
        raise CheckpointError(f"{old} {kinds[0]}, and the writer left {kinds[1]} in its place")
    for name in names_in(new) if is_folder else ():
        inherit(new / name, old / name)
    if not is_symlink(new):
        with suppress(FileNotFoundError):  # A rival has replaced it meanwhile.
            copy_permissions(old, new)
