"""What a warm worker does once, so that its forks need not."""

from __future__ import annotations

import ctypes
import io
import json
import sys
import time
import traceback
from collections.abc import Callable

from savecheck_worker.digest import describe

MADV_COLLAPSE = 25
HUGE_PAGE = 2 << 20
#: A small worker's forks write to most of its pages, and would only split huge ones again.
SMALLEST_REGION = 8 << 20
#: On a busy host the kernel can take seconds over huge pages, which would undo their gain.
SECONDS_FOR_HUGE_PAGES = 0.5
#: Python specialises a function's bytecode after eight calls.
REHEARSALS = 10

libc = ctypes.CDLL(None, use_errno=True)


def make_forks_cheap(is_users: Callable[[str | None], bool]) -> None:
    # A library's finalizers from its import are teardown: torch's take longer than a save.
    weakref = sys.modules.get("weakref")
    for finalizer, details in list(weakref.finalize._registry.items()) if weakref else []:
        if not is_users(getattr(getattr(details.func, "__code__", None), "co_filename", None)):
            finalizer.atexit = False
    _use_huge_pages()


def _use_huge_pages() -> None:
    """Most of the cost of a fork is copying page tables, and freeing them again."""
    deadline = time.monotonic() + SECONDS_FOR_HUGE_PAGES
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split() for line in maps]
    for addresses, mode, _, _, _, *name in regions:
        if mode != b"rw-p" or name not in ([], [b"[heap]"]):
            continue
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if end - start < SMALLEST_REGION:
            continue
        for page in range(-(-start // HUGE_PAGE) * HUGE_PAGE, end - HUGE_PAGE + 1, HUGE_PAGE):
            if time.monotonic() > deadline:
                return
            libc.madvise(ctypes.c_void_p(page), ctypes.c_size_t(HUGE_PAGE), MADV_COLLAPSE)


def rehearse() -> None:
    """Runs what every fork will, so that its imports are done and its bytecode is specialised."""
    for _ in range(REHEARSALS):
        describe({"key": [1, 0.5, "text", b"bytes"]}, strict=True)
        try:
            json.loads("{")
        except ValueError:
            traceback.print_exc(file=io.StringIO())
