"""Replaces some files of a folder in one step, and keeps the rest.

Only an exchange replaces a folder that has entries. So a *stand-in* is built from hard links to the
new files and to the old ones that stay, and is exchanged with the folder. That is the commit. The
folder itself, now hidden, gets the new files and is exchanged back. It is thus still the folder
that a shell is in, or that a logger has open.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ._disk import REFUSED, create, names_in, remove_tree, sync
from ._errors import CheckpointError
from ._lookup import is_dir
from ._permissions import copy_permissions

_AT_FDCWD, _EXCHANGE = -100, 2


def not_atomic(path: Path, why: str) -> CheckpointError:
    return CheckpointError(
        f"{path} cannot be replaced atomically, and is unchanged: {why}. Use a savecheck.safe.Store"
    )


def exchange(first: Path, second: Path) -> None:
    libc, one, other = ctypes.CDLL(None, use_errno=True), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin" and hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(one, other, _EXCHANGE)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, "the C library has no renameat2")
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(second))


def is_possible(own_folder: Path) -> bool:
    trial = own_folder / f"trial-{os.urandom(4).hex()}"
    trial.mkdir()
    try:
        for name in ("first", "second"):
            (trial / name).mkdir()
        exchange(trial / "first", trial / "second")
        create(trial / "probe")
        os.link(trial / "probe", trial / "link")
    except OSError as error:
        if error.errno not in REFUSED:
            raise
        return False
    finally:
        remove_tree(trial)
    return True


def replace_folder(new: Path, folder: Path, staged: Path, obsolete: Collection[str]) -> None:
    """The files of `new` have been synced."""
    hidden = staged / "stand-in"
    swap = _Swap({folder / name for name in obsolete})
    try:
        swap.build(hidden, new, folder)
        sync(staged)
        exchange(hidden, folder)
    except OSError as error:
        if error.errno not in (*REFUSED, errno.EBUSY):
            raise
        raise not_atomic(folder, f"{error.strerror}, for {error.filename}") from error
    try:
        sync(folder.parent)
        sync(staged)
        for name in obsolete:
            (hidden / name).unlink(missing_ok=True)
        move_into(new, hidden)
        exchange(hidden, folder)
        sync(folder.parent)
        sync(staged)
    finally:
        swap.rescue(hidden, folder)


def move_into(source: Path, folder: Path) -> None:
    """Renames what is below `source` over what is below `folder`, and syncs the names."""
    for name in names_in(source):
        if _is_folder(source / name):
            (folder / name).mkdir(exist_ok=True)
            copy_permissions(source / name, folder / name)
            move_into(source / name, folder / name)
        else:
            (source / name).replace(folder / name)
    sync(folder)


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


class _Swap:
    def __init__(self, obsolete: set[Path]) -> None:
        self._obsolete = obsolete
        self._written: set[Path] = set()
        #: The inode of each entry that was there before, by its path in the folder.
        self._carried: dict[Path, int] = {}

    def build(self, stand_in: Path, new: Path, old: Path) -> None:
        """Either of `new` and `old` may be missing."""
        stand_in.mkdir()
        written = names_in(new)
        for name in sorted({*written, *names_in(old)}):
            if name in written and not _is_folder(new / name):
                os.link(new / name, stand_in / name, follow_symlinks=False)
                self._written.add(old / name)
            elif name in written:
                self.build(stand_in / name, new / name, old / name)
            elif old / name not in self._obsolete:
                with suppress(FileNotFoundError):  # Its owner has removed it meanwhile.
                    self._carry(stand_in / name, new / name, old / name)
        copy_permissions(new if is_dir(new) else old, stand_in)
        sync(stand_in)

    def _carry(self, stand_in: Path, new: Path, old: Path) -> None:
        if _is_folder(old):
            self.build(stand_in, new, old)
        else:
            os.link(old, stand_in, follow_symlinks=False)
        self._carried[old] = stand_in.lstat().st_ino

    def rescue(self, hidden: Path, folder: Path) -> None:
        """Moves back what others have put into a folder while it was about to be hidden."""
        for name in names_in(hidden):
            found, place = hidden / name, folder / name
            if place in self._written or place in self._obsolete:
                continue
            if _is_folder(found) and (place in self._carried or is_dir(place)):
                self.rescue(found, place)
            elif self._carried.get(place) != found.lstat().st_ino:
                folder.mkdir(parents=True, exist_ok=True)
                found.replace(place)
                sync(folder)
