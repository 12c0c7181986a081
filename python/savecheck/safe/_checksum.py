"""A file's checksum: SHA-256 over its first block and the CRC-32 of each later one.

CRC-32 is the one checksum in the standard library that keeps up with a fast disk. Alone it would
not do: all files of one length that end in their own CRC-32 have the same CRC-32.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ._parallel import Task, run_all

BLOCK = 1 << 20
_BLOCKS_PER_TASK = 16


class _Checksum:
    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        self._size = size
        self._blocks = range(-(-size // BLOCK))
        self._head = hashlib.sha256()
        self._crcs = [0] * len(self._blocks)

    def tasks(self) -> list[Task]:
        return [
            partial(self._add, self._blocks[first : first + _BLOCKS_PER_TASK])
            for first in self._blocks[::_BLOCKS_PER_TASK]
        ]

    def _add(self, blocks: range) -> None:
        buffer = memoryview(bytearray(min(BLOCK, self._size)))
        with self._path.open("rb") as file:
            file.seek(blocks[0] * BLOCK)
            for index in blocks:
                block = buffer[: file.readinto(buffer[: self._size - index * BLOCK])]
                if index == 0:
                    self._head.update(block)
                else:
                    self._crcs[index] = zlib.crc32(block)

    def result(self) -> str:
        digest = self._head.copy()
        for crc in self._crcs[1:]:
            digest.update(crc.to_bytes(4, "little"))
        return digest.hexdigest()


def checksums(files: Sequence[tuple[Path, int]], meanwhile: Sequence[Task] = ()) -> list[str]:
    """The checksums of so many bytes of each file, computed while the other tasks run."""
    sums = [_Checksum(path, size) for path, size in files]
    hashing = [task for checksum in sums for task in checksum.tasks()]
    run_all([*meanwhile, *hashing], threaded=sum(size for _, size in files) > BLOCK)
    return [checksum.result() for checksum in sums]


class RunningChecksum:
    """The same, of bytes that come in order."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._size = self._crc = 0

    def add(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            room = BLOCK - self._size % BLOCK
            piece, rest = rest[:room], rest[room:]
            if self._size < BLOCK:
                self._digest.update(piece)
            else:
                self._crc = zlib.crc32(piece, self._crc)
                if len(piece) == room:
                    self._digest.update(self._crc.to_bytes(4, "little"))
                    self._crc = 0
            self._size += len(piece)

    def result(self) -> str:
        digest = self._digest.copy()
        if self._size > BLOCK and self._size % BLOCK:
            digest.update(self._crc.to_bytes(4, "little"))
        return digest.hexdigest()
