"""Tells a mounted bucket from a filesystem.

A mount counts as a bucket if it has no hard links, and either cannot rename a folder or may stand
in front of a bucket: FUSE, 9p, virtiofs, NFS, or any mount on macOS. exFAT and SMB do not.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from functools import singledispatch
from pathlib import Path

from ._disk import REFUSED, create, remove_tree

# These hand their calls to a program or a server, which may keep the files in a bucket.
_MAY_BE_BUCKETS = ("fuse", "9p", "virtiofs", "nfs", "nfs4", "")


@singledispatch
def is_bucket(own_folder: Path) -> bool:
    """Whether a rename of a folder cannot be relied on here.

    Trying one is not enough, since gcsfuse may move the files one by one and report success. No
    bucket has hard links, but neither have exFAT and some SMB and cluster mounts. So where links
    are missing, the type of the mount decides.
    """
    probe = own_folder / "probe"
    create(probe)
    try:
        os.link(probe, own_folder / "link")
    except OSError as error:
        if error.errno not in REFUSED:
            raise
        with suppress(PermissionError):  # A bucket may be mounted without the right to delete.
            probe.unlink()
        # Only a FUSE daemon says ENOSYS.
        is_suspect = error.errno == errno.ENOSYS or _type_of(own_folder) in _MAY_BE_BUCKETS
        return is_suspect or not _renames_a_folder(own_folder)
    (own_folder / "link").unlink()
    probe.unlink()
    return False


def _type_of(folder: Path) -> str:
    """Such as "exfat" or "fuse", or nothing if the system does not say."""
    device = folder.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(FileNotFoundError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").split("\n"):
            if line.split(" ")[2:3] == [number]:
                return line.partition(" - ")[2].split(" ")[0].partition(".")[0]
    return ""


def _renames_a_folder(own_folder: Path) -> bool:
    folder = own_folder / "folder"
    folder.mkdir()
    try:
        create(folder / "probe")
        folder = folder.rename(own_folder / "renamed")
    except OSError as error:
        # EMFILE is what gcsfuse says of a folder with more files than it will move.
        if error.errno not in (*REFUSED, errno.EMFILE):
            raise
        return False
    finally:
        if not remove_tree(folder):
            raise OSError(errno.EIO, "could not remove a probe", str(folder))
    return True
