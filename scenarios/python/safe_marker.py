"""`safe_shards.py` on a filesystem without links, where the store commits by a marker."""

import errno
import os

from safe_shards import load, save, state

__all__ = ["load", "save", "state"]


def refuse(*_: object, **__: object) -> None:
    raise PermissionError(errno.EPERM, "this filesystem has no links")


os.link = refuse
