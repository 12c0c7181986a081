"""A manifest at the end of a file, so that one rename replaces both.

A zip archive and a pickle both load as before with it. It is the manifest's JSON, then its length
in 8 hex digits, then a mark. The manifest names the file that carries it "self", and describes
what comes before the stamp.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from . import _manifest
from ._checksum import checksums
from ._disk import flush_to_disk
from ._manifest import Entry

#: The file of a `torch.distributed.checkpoint` folder that carries the stamp.
DCP_METADATA = ".metadata"

_SELF = "self"
_MARK = b" savecheck-manifest"
_DIGITS = 8


class Stamp(NamedTuple):
    offset: int
    own: Entry
    others: list[Entry]


def _encode(entries: list[Entry]) -> bytes:
    manifest = _manifest.encode(None, entries)
    return b"%s%0*x%s" % (manifest, _DIGITS, len(manifest), _MARK)


def append(path: Path, others: Iterable[Entry] = (), *, as_zip_comment: bool = False) -> None:
    """Stamps the file, and syncs it."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        if as_zip_comment:
            # An archive without a comment ends in the comment's length.
            length = len(_encode([Entry(_SELF, size, "0" * 64), *others]))
            file.seek(size - 2)
            file.write(length.to_bytes(2, "little"))
            file.flush()
        [checksum] = checksums([(path, size)])
        file.write(_encode([Entry(_SELF, size, checksum), *others]))
        file.flush()
        flush_to_disk(file.fileno())


def read(path: Path) -> Stamp | None:
    """`None` if the file has no stamp. Raises `ValueError` for a damaged one."""
    with path.open("rb") as file:
        end = file.seek(max(0, file.seek(0, os.SEEK_END) - _DIGITS - len(_MARK)))
        tail = file.read()
        if tail[_DIGITS:] != _MARK:
            return None
        offset = end - int(tail[:_DIGITS], 16)
        if not 0 <= offset <= end:
            raise ValueError("its manifest is longer than the file")
        file.seek(offset)
        entries = {entry.name: entry for entry in _manifest.parse(file.read(end - offset)).entries}
    if _SELF not in entries:
        raise ValueError("its manifest does not describe it")
    return Stamp(offset, entries.pop(_SELF), list(entries.values()))
