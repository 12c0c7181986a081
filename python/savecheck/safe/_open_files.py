"""Finds the files that a writer has left open, whose last bytes may still be in its buffer."""

from __future__ import annotations

import gc
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ._disk import files_below

if sys.platform != "win32":
    import fcntl

_PROC = Path("/proc")


def open_for_writing(folder: Path) -> list[str]:
    """The names below the folder that this process, or a program that it runs, can write to."""
    find = _by_proc if os.path.isdir(_PROC / "self/fd") else _by_inode
    if not find(folder):
        return []
    gc.collect()  # A file that only garbage refers to closes now.
    return sorted(find(folder))


def _by_proc(folder: Path) -> set[str]:
    prefix, found = os.path.join(os.path.realpath(folder), ""), set()
    for process in (_PROC / "self", *_programs_below(_PROC / "self")):
        for descriptor in _listing(process / "fd"):
            with suppress(OSError):  # It has been closed meanwhile.
                path = os.readlink(descriptor)
                is_below = path.startswith(prefix) and not path.endswith(" (deleted)")
                if is_below and os.lstat(descriptor).st_mode & stat.S_IWUSR:
                    found.add(path.removeprefix(prefix))
    return found


def _programs_below(parent: Path) -> Iterator[Path]:
    """Leaves out mere forks: a data loader's worker inherits what a background save has open."""
    for thread in _listing(parent / "task"):
        for pid in _text(f"{thread}/children").split():
            child = _PROC / pid.decode()
            if _text(child / "cmdline") != _text(parent / "cmdline"):
                yield child
            yield from _programs_below(child)


def _by_inode(folder: Path) -> set[str]:
    """For macOS, where a descriptor does not tell its path."""
    writable = []
    for descriptor in (int(os.path.basename(path)) for path in _listing(Path("/dev/fd"))):
        with suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                writable.append(os.fstat(descriptor))
    return {
        name
        for name, file in files_below(folder).items()
        if any(os.path.samestat(file.stat(follow_symlinks=False), each) for each in writable)
    }


def _listing(folder: Path) -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    return []


def _text(path: str | Path) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
