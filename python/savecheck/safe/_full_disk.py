"""Recognises a full disk behind a writer's error. `torch.save` only says "unexpected pos"."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import singledispatch
from pathlib import Path

from ._errors import DiskFullError

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
# A filesystem that has just refused a large write can still have a little room.
_PROBE_SIZE = 4 << 20
_MAX_CAUSES = 16


@contextmanager
def reporting_full_disk(root: Path, probe_in: Path | None = None) -> Iterator[None]:
    """Turns a failure into `DiskFullError` if it names a full disk, or a trial write finds one."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as failure:
        code = _named_in(failure) or (probe(probe_in) if probe_in else None)
        if code is None:
            raise
        message = f"{os.strerror(code)}: the disk is full, and earlier checkpoints are untouched"
        raise DiskFullError(code, message, str(root)) from failure


def _named_in(failure: BaseException | None) -> int | None:
    for _ in range(_MAX_CAUSES):
        if failure is None:
            break
        for code in _OUT_OF_SPACE:
            if getattr(failure, "errno", None) == code or os.strerror(code) in str(failure):
                return code
        failure = failure.__cause__ or failure.__context__
    return None


@singledispatch
def probe(folder: Path) -> int | None:
    try:
        with (folder / ".savecheck-probe").open("wb") as file:
            file.write(os.urandom(_PROBE_SIZE))  # Random, because some filesystems compress.
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return _named_in(error)
    return None
