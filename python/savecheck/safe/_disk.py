"""The filesystem calls that the rest is made of, in forms that NFS and bucket mounts take."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import singledispatch
from pathlib import Path
from typing import TypeVar

from ._errors import CheckpointError, log
from ._lookup import exists, is_symlink

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")

# `Path` turns the two slashes of a URL into one. A drive of Windows has one letter.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_PAUSES_BEFORE_RETRIES = (0.01, 0.1, 1.0)
#: The ways in which a mount says that it has no such call. 524 is the kernel's own ENOTSUPP.
REFUSED = (
    *(errno.EPERM, errno.EACCES, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP),
    *(errno.EINVAL, errno.EXDEV, errno.EMLINK, 524),
)


def local_path(path: str | os.PathLike[str]) -> Path:
    if _URL.match(os.fspath(path)):
        raise ValueError(
            f"{os.fspath(path)!r} is a URL that savecheck.safe does not take here: "
            "mount the bucket, and give a path in the mount"
        )
    return Path(path).absolute()


def refuse_broken_link(folder: Path) -> None:
    """A link to a disk that is not mounted must not pass for a folder that is yet to be made."""
    for each in (folder, *folder.parents):
        if exists(each):
            return
        if is_symlink(each):
            raise CheckpointError(
                f"{each} is a link to {os.readlink(each)}, which is not there: is it mounted?"
            )


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        refuse_broken_link(folder)
        raise


def refuse_to_save_on_windows() -> None:
    if sys.platform == "win32":
        raise CheckpointError("savecheck.safe can load and verify on Windows, but not save")


def patiently(read: Callable[[], T]) -> T:
    """Repeats a read that fails in a way that a network filesystem may get over."""
    for pause in _PAUSES_BEFORE_RETRIES:
        try:
            return read()
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT):
                raise
        time.sleep(pause)
    return read()


@singledispatch
def names_in(folder: Path) -> list[str]:
    """A listing makes an NFS client ask its server, where a lookup may come from its cache."""
    try:
        return sorted(patiently(lambda: os.listdir(folder)))
    except FileNotFoundError:
        return []


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def is_listed(path: Path) -> bool:
    return path.name in names_in(path.parent)


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Everything below the folder. Unlike `os.walk`, it does not pass over errors."""
    with os.scandir(folder) as listing:
        children = sorted(listing, key=lambda child: child.name)
    for child in children:
        yield child
        if child.is_dir(follow_symlinks=False):
            yield from walk(Path(child.path))


@singledispatch
def files_below(folder: Path) -> dict[str, os.DirEntry[str]]:
    """All but the folders, by their names in a manifest."""
    found = (child for child in walk(folder) if not child.is_dir(follow_symlinks=False))
    return {Path(child.path).relative_to(folder).as_posix(): child for child in found}


@singledispatch
def folders_below(folder: Path) -> list[Path]:
    return [Path(child.path) for child in walk(folder) if child.is_dir(follow_symlinks=False)]


def flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":
        # The fsync of macOS leaves the data in the drive's cache. Network mounts have only that.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


@singledispatch
def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    except OSError as error:
        # Some network filesystems have no fsync for folders.
        if error.errno != errno.EINVAL or not path.is_dir():
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


@singledispatch
def sync_path_to(folder: Path) -> None:
    """Syncs the folders above this one: this save, or a dead one, may have made any of them."""
    folder = folder.resolve(strict=True)
    device = folder.stat().st_dev
    for parent in folder.parents:
        if parent.stat().st_dev != device:
            return
        try:
            sync(parent)
        except PermissionError:
            # The sync comes first, since `access` also says no when it meets an I/O error.
            if os.access(parent, os.R_OK | os.W_OK):
                raise
            return


@singledispatch
def create(path: Path, data: bytes = b"\n", *, synced: bool = False) -> None:
    """Makes a new file. It is never empty, because Mountpoint uploads an empty one late."""
    with path.open("xb") as file:
        file.write(data)
        if synced:
            file.flush()
            flush_to_disk(file.fileno())


@singledispatch
def copy_to(target: Path, source: Path) -> None:
    """Writes in order, as a bucket needs, and checks `close`, where it reports a lost upload."""
    with source.open("rb") as original, target.open("xb") as copy:
        shutil.copyfileobj(original, copy, 8 << 20)
        copy.flush()
        flush_to_disk(copy.fileno())


@singledispatch
def make_writable(folder: Path) -> None:
    """Lets the owner remove what is below the folder. It follows no link."""
    with suppress(OSError):
        mode = folder.lstat().st_mode
        if stat.S_ISDIR(mode):
            if mode & stat.S_IRWXU != stat.S_IRWXU:
                folder.chmod(mode | stat.S_IRWXU)
            for name in os.listdir(folder):
                make_writable(folder / name)


@singledispatch
def remove_tree(folder: Path) -> bool:
    """Whether the folder is gone. If it is not, the log says why."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):
        make_writable(folder)
        try:
            shutil.rmtree(folder)
        except FileNotFoundError:
            pass  # A rival is removing it too.
        except OSError as error:
            log.warning("could not remove %s: %s", folder, error)
            return False
    return True
