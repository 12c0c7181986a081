"""`safe_shards.py` on what passes for a bucket, where the store commits by a marker."""

import errno
import os

from safe_shards import load, save, state

__all__ = ["load", "save", "state"]


def refuse(*_: object, **__: object) -> None:
    raise OSError(errno.ENOSYS, "a bucket has no links")


os.link = refuse
