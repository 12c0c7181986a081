"""Gives each rank addresses of its own, in the same order in every run.

Some formats store addresses, or sort by them. Plain forks would all write the same bytes, so that
no interleaving of their writes could do harm. And if the order changed with the worker's past, a
finding would not replay.
"""

from __future__ import annotations

import ctypes
import zlib

PAGE, STEP, HEADER = 4096, 16, 8
SIZES = range(24, 512, STEP)
BLOCKS = 32
#: What glibc keeps aside of each size, and does not count as free.
CACHED = 7

libc = ctypes.CDLL(None)
malloc, free = libc.malloc, libc.free
malloc.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]


class _Statistics(ctypes.Structure):
    """glibc's `struct mallinfo`."""

    _fields_ = (
        ("before", ctypes.c_int * 8),
        ("free", ctypes.c_int),
        ("at_top", ctypes.c_int),
    )


def use_up_free_memory() -> None:
    """Fills the holes of the heap, so that a rank gets its blocks in a row."""
    if not hasattr(libc, "mallinfo"):
        return
    libc.mallinfo.restype = _Statistics

    def in_holes() -> int:
        statistics = libc.mallinfo()
        return int(statistics.free - statistics.at_top)

    for size in (1 << 16, 1 << 12, 1 << 8, SIZES[0]):
        before = in_holes()
        while before > 0:
            for _ in range(CACHED + 1 + before // size // 8):
                malloc(size)
            before, earlier = in_holes(), before
            if before >= earlier:
                break


def give_own_addresses(rank: int) -> None:
    """Leaves holes in a pattern that depends on the rank alone."""
    rows = [[malloc(size) for _ in range(CACHED + 2 * BLOCKS)] for size in SIZES]
    # What an aligned allocation leaves over is used first, and depends on where the heap ends.
    end = malloc(PAGE - HEADER)
    malloc(PAGE - HEADER + (STEP * rank - end) % PAGE)
    for row in rows:
        # Every other one, so that no two holes join.
        holes = list(enumerate(row[CACHED::2]))
        holes.sort(key=lambda hole: zlib.crc32(b"%d" % ((hole[0] + 1) * (rank + 3) ** 5)))
        for _, block in holes:
            free(block)
