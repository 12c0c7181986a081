"""A manifest at the end of a file, so that one rename replaces both.

A zip archive and a pickle both load as before with it. It is the manifest's JSON, then its length
in 8 hex digits, then a mark. The manifest names the file that carries it "self", and describes
what comes before the stamp. A stamped file is written once, from start to end, since some buckets
refuse anything else.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from . import _manifest
from ._checksum import RunningChecksum
from ._manifest import Entry

#: The file of a `torch.distributed.checkpoint` folder that carries the stamp.
DCP_METADATA = ".metadata"

_SELF = "self"
_MARK = b" savecheck-manifest"
_DIGITS = 8
# A stamped pickle begins by pushing a text and dropping it, so a cut cannot hide that it had one.
_NOTICE = b"a savecheck manifest follows"
_PREAMBLE = pickle.PROTO + b"\4" + pickle.SHORT_BINUNICODE + bytes([len(_NOTICE)]) + _NOTICE
_PREAMBLE += pickle.POP
_START = pickle.STOP + b'{\n  "format": '
# An archive without a comment ends in the comment's length.
_NO_COMMENT = bytes(2)


class Stamp(NamedTuple):
    offset: int
    own: Entry
    others: list[Entry]


def _encode(entries: list[Entry]) -> bytes:
    manifest = _manifest.encode(None, entries)
    return b"%s%0*x%s" % (manifest, _DIGITS, len(manifest), _MARK)


def stamped_pickle(value: object, others: Iterable[Entry]) -> bytes:
    body, checksum = _PREAMBLE + pickle.dumps(value), RunningChecksum()
    checksum.add(body)
    return body + _encode([Entry(_SELF, len(body), checksum.result()), *others])


def has_lost_its_stamp(pickled: bytes) -> bool:
    """For a pickle in which `read` finds none. Those of earlier releases have no preamble."""
    return pickled.startswith(_PREAMBLE) or _START in pickled or not pickled.endswith(pickle.STOP)


class StampedZip:
    """A file to write a zip archive to. `finish` makes the stamp the archive's comment."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum = file, RunningChecksum()
        self._size, self._held = 0, b""

    def write(self, data: bytes) -> int:
        view, held = memoryview(data).cast("B"), len(_NO_COMMENT)
        if len(view) >= held:
            self._pass_on(self._held)
            self._pass_on(view[:-held])
            self._held = bytes(view[-held:])
        else:
            joined = self._held + bytes(view)
            self._pass_on(joined[:-held])
            self._held = joined[-held:]
        return len(view)

    def _pass_on(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._checksum.add(data)
        self._size += len(data)

    def flush(self) -> None:
        self._file.flush()

    def finish(self) -> None:
        if self._held != _NO_COMMENT:
            raise ValueError("what was written does not end as a zip archive does")
        size = self._size + len(_NO_COMMENT)
        self._pass_on(len(_encode([Entry(_SELF, size, "0" * 64)])).to_bytes(2, "little"))
        self._file.write(_encode([Entry(_SELF, size, self._checksum.result())]))
        self._file.flush()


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
