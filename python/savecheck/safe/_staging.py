"""The temporary folders of a store, and how a dead save's is told from a live one's.

Each has a lock file beside it, which its save holds from before the folder exists. The kernel
frees the lock however the save ends, so a folder whose lock is free or gone is litter.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ._errors import CheckpointError

PREFIX = ".savecheck-tmp-"
LOCK_SUFFIX = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_ATTEMPTS = 100


def fresh_name(root: Path, label: str = "") -> Path:
    return root / f"{PREFIX}{label}{os.urandom(8).hex()}"


def lock_of(folder: Path) -> Path:
    return folder.with_name(folder.name + LOCK_SUFFIX)


@contextmanager
def staging(root: Path, label: str) -> Iterator[Path]:
    """A new folder that counts as live until the block ends, and is then removed."""
    for _ in range(_ATTEMPTS):
        folder = fresh_name(root, label)
        lock = os.open(lock_of(folder), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            _hold(lock)
            # A rival may have swept the lock file in the moment before it was held.
            if lock_of(folder).exists():
                folder.mkdir()
                yield folder
                return
        finally:
            with suppress(OSError):
                os.close(lock)
            remove(folder)
    raise CheckpointError(f"something keeps removing the lock files in {root}")


def _hold(lock: int) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise


@contextmanager
def _probe(folder: Path) -> Iterator[bool]:
    """Whether the folder's save is known to be over. If so, it stays so inside the block."""
    lock = None
    try:
        lock = os.open(lock_of(folder), os.O_RDONLY)
        # Shared, so that two who probe do not take each other for the owner.
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        dead = True
    except OSError as error:
        dead = error.errno == errno.ENOENT
    try:
        yield dead
    finally:
        if lock is not None:
            with suppress(OSError):
                os.close(lock)


def is_dead(folder: Path) -> bool:
    with _probe(folder) as dead:
        return dead


def sweep(root: Path) -> None:
    """Removes the litter of dead saves."""
    names = {name.removesuffix(LOCK_SUFFIX) for name in os.listdir(root) if name.startswith(PREFIX)}
    for name in sorted(names):
        with _probe(root / name) as dead:
            if dead:
                remove(root / name)


def remove(folder: Path) -> None:
    """What cannot be removed now is left to a later sweep."""
    with suppress(OSError):
        lock_of(folder).unlink()
    shutil.rmtree(folder, ignore_errors=True)
