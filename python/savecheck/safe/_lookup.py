"""Asks what is at a path, and raises an error that leaves the answer unknown.

The tests of `os.path`, and from Python 3.14 those of `pathlib`, say no when they meet any error.
"""

from __future__ import annotations

import errno
import os
import stat
from functools import singledispatch
from pathlib import Path

_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@singledispatch
def mode_of(path: Path, *, follow_symlinks: bool = True) -> int:
    try:
        return os.stat(path, follow_symlinks=follow_symlinks).st_mode
    except OSError as error:
        if error.errno not in _NOT_THERE:
            raise
    return 0


def exists(path: Path) -> bool:
    return mode_of(path) != 0


def is_file(path: Path) -> bool:
    return stat.S_ISREG(mode_of(path))


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(mode_of(path))


def is_symlink(path: Path) -> bool:
    return stat.S_ISLNK(mode_of(path, follow_symlinks=False))
