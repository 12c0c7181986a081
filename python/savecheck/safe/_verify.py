"""Compares a checkpoint with its manifest."""

from __future__ import annotations

import errno
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import _manifest
from ._checksum import checksums
from ._manifest import Entry


@dataclass(frozen=True)
class Damage:
    """What is wrong with one file of a checkpoint."""

    name: str
    kind: Literal["missing", "short", "long", "changed", "unreadable"]
    detail: str = ""

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return f"{printable(self.name)}: {self.kind}{detail}"


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def verify(folder: str | os.PathLike[str]) -> list[Damage]:
    """Reads every file that the checkpoint's manifest lists. An empty list means intact."""
    root = Path(os.path.realpath(folder))
    try:
        _size_inside(root, _manifest.NAME)
        entries = _manifest.read(root)
        if not entries:
            raise ValueError("it lists no file")
    except (OSError, ValueError) as error:
        return [_damage_from(_manifest.NAME, error)]
    found = (_check(root, entry) for entry in entries)
    return [damage for damage in found if damage]


def _check(root: Path, entry: Entry) -> Damage | None:
    try:
        size = _size_inside(root, entry.name)
        if size != entry.size:
            detail = f"{size} bytes, not {entry.size}"
            return Damage(entry.name, "short" if size < entry.size else "long", detail)
        if checksums([(root / entry.name, size)]) != [entry.checksum]:
            return Damage(entry.name, "changed", "its checksum differs")
    except (OSError, ValueError) as error:
        return _damage_from(entry.name, error)
    return None


def _size_inside(root: Path, name: str) -> int:
    path = Path(os.path.realpath(root / name))
    if root not in path.parents:
        raise ValueError("it is a link that leads outside the checkpoint")
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    return status.st_size


def _damage_from(name: str, error: OSError | ValueError) -> Damage:
    if not isinstance(error, OSError):
        return Damage(name, "unreadable", str(error))
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return Damage(name, "missing")
    if error.errno in (errno.EIO, errno.ESTALE, errno.ELOOP, errno.ENAMETOOLONG, errno.EBADMSG):
        return Damage(name, "unreadable", os.strerror(error.errno))
    # No permission or no descriptors left says nothing about the checkpoint.
    raise error
