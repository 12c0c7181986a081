"""The temporary folders of a store, and how a dead save's is told from a live one's.

Each has a lock file beside it, which its save holds from before the folder exists. The kernel
frees the lock however the save ends. But a lock may bind one host only, or not work at all, so
the name says which process it is from, and where the lock proves nothing the folder must lie still
for a while. A wrong guess makes a live save fail, and can never commit a part of one.
"""

from __future__ import annotations

import errno
import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import singledispatch
from pathlib import Path

from . import _manifest
from ._disk import beside, create, is_listed, names_in, remove_tree, walk
from ._errors import CheckpointError
from ._layout import COMMITTED, committed, slot_of
from ._lookup import exists, is_dir

if sys.platform != "win32":
    import fcntl

PREFIX = ".savecheck-tmp-"
LOCK_SUFFIX = ".lock"
# A file of this name says that the store's folder named after it goes when the staging folder
# does, unless a marker has committed it.
_OWNS = ".savecheck-owns-"
# This takes that back, on a bucket that forbids deleting.
_DISOWNS = ".savecheck-disowns-"
# The last is the kernel's own ENOTSUPP, which Cray's DVS lets out.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)
_SECONDS_STILL_ON_ANOTHER_HOST = 600
_SECONDS_STILL_WITHOUT_LOCKS = 3600
_ATTEMPTS = 100
_MARK = re.compile(r"(p([0-9a-f]{6})[0-9a-f]{8})@")


class Lock(Enum):
    HELD = auto()
    FREE = auto()
    GONE = auto()
    UNKNOWN = auto()


def token() -> str:
    return os.urandom(8).hex()


def token_of(staged: Path) -> str:
    """The token in the name of a staging folder that has no label."""
    return staged.name.removeprefix(PREFIX)[: len(token())]


def _this_host() -> str:
    return hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:8]


def _mark_of(pid: int) -> str:
    """Its id and when it began, or nothing if it does not run or the system cannot say."""
    with suppress(OSError, ValueError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        if fields[0] not in (b"Z", b"X"):
            return f"p{pid:06x}{int(fields[19]) % 2**32:08x}"
    return ""


def maker_runs(folder: Path) -> bool:
    """Whether another process on this host made it and still runs, whatever its lock says."""
    mark = _MARK.search(folder.name)
    pid = int(mark[2], 16) if mark else os.getpid()
    return mark is not None and pid != os.getpid() and _mark_of(pid) == mark[1]


def names_its_maker(folder: Path) -> bool:
    return _MARK.search(folder.name) is not None


def fresh_name(root: Path) -> Path:
    """Whatever has such a name has no lock file, so it is litter."""
    return root / f"{PREFIX}{token()}"


def lock_of(folder: Path) -> Path:
    return folder.with_name(folder.name + LOCK_SUFFIX)


@contextmanager
def staging(root: Path, label: str = "", *, is_small: bool = False) -> Iterator[Path]:
    """A new folder that counts as live until the block ends, and is then removed.

    A small one is not worth a wrong guess, so every sweep takes it to be another host's.
    """
    host = "anywhere" if is_small else _this_host()
    for _ in range(_ATTEMPTS):
        folder = root / f"{PREFIX}{label}{token()}{_mark_of(os.getpid())}@{host}"
        try:
            with holding(lock_of(folder)):
                # A rival may have swept the lock file in the moment before it was held.
                if exists(lock_of(folder)):
                    folder.mkdir()
                    yield folder
                    return
        finally:
            remove(folder)
    raise CheckpointError(f"something keeps removing the lock files in {root}")


@singledispatch
@contextmanager
def holding(path: Path) -> Iterator[None]:
    # A bucket shows a file to other hosts only once it has been closed.
    create(path)
    descriptor = None
    try:
        with suppress(FileNotFoundError):
            try:
                descriptor = os.open(path, os.O_RDWR)  # NFS locks only a writer's file.
            except PermissionError:
                descriptor = os.open(path, os.O_RDONLY)  # Mountpoint alters no stored file.
            _flock(descriptor, exclusive=True)
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)


def _flock(descriptor: int, *, exclusive: bool) -> bool:
    """False if there are no locks here."""
    if sys.platform == "win32":
        return False
    try:
        # A probe shares, so that two who probe do not take each other for the owner.
        fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True


@singledispatch
@contextmanager
def probing(folder: Path) -> Iterator[Lock]:
    """A lock that is free stays so inside the block."""
    descriptor = None
    try:
        descriptor = os.open(lock_of(folder), os.O_RDONLY)
        lock = Lock.FREE if _flock(descriptor, exclusive=False) else Lock.UNKNOWN
    except FileNotFoundError:
        lock = Lock.GONE
    except BlockingIOError:
        lock = Lock.HELD
    except OSError:
        lock = Lock.UNKNOWN
    try:
        yield lock
    finally:
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)


def probe(folder: Path) -> Lock:
    with probing(folder) as lock:
        return lock


def confirm_whole(folder: Path) -> None:
    """A sweep takes the lock file first, so a save that still has it has lost nothing."""
    if not is_listed(lock_of(folder)):
        raise CheckpointError(
            f"{folder} was cleared away during the save: do locks there reach across hosts?"
        )


def own(staged: Path, name: str) -> None:
    create(staged / f"{_OWNS}{name}")


def disown(staged: Path, name: str) -> None:
    """Otherwise, in a copy without the markers, a checkpoint would pass for a dead save's."""
    with suppress(OSError):
        try:
            (staged / f"{_OWNS}{name}").unlink()
        except PermissionError:
            create(staged / f"{_DISOWNS}{name}")


def owned_by(staged: Path) -> list[Path]:
    names = names_in(staged)
    notes = [name.removeprefix(_OWNS) for name in names if name.startswith(_OWNS)]
    notes = [name for name in notes if _DISOWNS + name not in names]
    return [staged.parent / slot.name for slot in map(slot_of, notes) if slot and slot.needs_marker]


def without_markers(root: Path) -> list[str]:
    """The checkpoints of a root that has no marker at all, as a careless copy of a bucket has."""
    slots = [slot for slot in map(slot_of, names_in(root)) if slot and slot.needs_marker]
    # In this order, since a save ends by making its marker and then dropping its note.
    staged = [root / name for name in names_in(root) if name.startswith(PREFIX)]
    owned = [folder.name for each in staged if is_dir(each) for folder in owned_by(each)]
    # A serial above 1 shows that there has been a commit.
    lost = [
        slot.name
        for slot in slots
        if slot.serial > 1 or (slot.name not in owned and _manifest.is_in(root / slot.name))
    ]
    return lost if lost and not committed(names_in(root)) else []


def sweep(root: Path, spare: Callable[[Path], bool] = lambda _: False) -> None:
    """Removes the litter of dead saves."""
    names = {name.removesuffix(LOCK_SUFFIX) for name in names_in(root) if name.startswith(PREFIX)}
    for folder in (root / name for name in sorted(names)):
        with probing(folder) as lock, suppress(OSError):
            if _is_dead(folder, lock) and not spare(folder) and _release(folder):
                # Its save may be alive after all. Of that save's rename and this, one fails.
                with suppress(OSError):
                    folder = folder.rename(fresh_name(root))
                remove_tree(folder)


def _is_dead(folder: Path, lock: Lock) -> bool:
    if lock is Lock.FREE:
        is_local = folder.name.partition("@")[2] in ("", _this_host())
        has_ended = is_local and not maker_runs(folder)
        return has_ended or seconds_still(folder) > _SECONDS_STILL_ON_ANOTHER_HOST
    if lock is Lock.UNKNOWN:
        return seconds_still(folder) > _SECONDS_STILL_WITHOUT_LOCKS
    return lock is Lock.GONE


@singledispatch
def seconds_still(folder: Path) -> float:
    trees = [tree for tree in (folder, *owned_by(folder)) if is_dir(tree)]
    paths = [lock_of(folder), *trees, *(child for tree in trees for child in walk(tree))]
    return time.time() - max(os.lstat(path).st_mtime for path in paths)


def _release(folder: Path) -> bool:
    """Removes the lock file, then what the folder owns. False if some of that stays."""
    lock_of(folder).unlink(missing_ok=True)
    owned = owned_by(folder)
    uncommitted = [each for each in owned if not is_listed(beside(each, COMMITTED))]
    return all(map(remove_tree, uncommitted))


def remove(folder: Path) -> None:
    """What cannot be removed now is left to a later sweep."""
    with suppress(OSError):
        if _release(folder):
            remove_tree(folder)
