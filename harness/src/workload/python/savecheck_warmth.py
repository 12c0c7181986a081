"""What a warm worker does once, so that its forks need not."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

MADV_COLLAPSE = 25
HUGE_PAGE = 2 << 20
#: A small worker's forks write to most of its pages, and would only split huge ones again.
SMALLEST_REGION = 8 << 20
#: On a busy host the kernel can take seconds over huge pages, which would undo their gain.
SECONDS_FOR_HUGE_PAGES = 0.5

libc = ctypes.CDLL(None, use_errno=True)


def make_forks_cheap(is_users: Callable[[str | None], bool]) -> None:
    # A library's finalizers from its import are teardown: torch's take longer than a save.
    finalizers: Any = weakref.finalize
    for finalizer, details in list(finalizers._registry.items()):
        if not is_users(getattr(getattr(details.func, "__code__", None), "co_filename", None)):
            finalizer.atexit = False
    # Each fork would otherwise copy every page that the collector walks.
    gc.freeze()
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


class LateImports:
    """The libraries that a fork imported inside a function, for the worker to import too."""

    def __init__(self, is_users: Callable[[str | None], bool]) -> None:
        self._is_users = is_users
        self._names = os.memfd_create("imports")
        self._read = 0
        self._known = set(sys.modules)
        self._count = len(sys.modules)

    def tell(self) -> None:
        """In a fork. Not as one of several ranks, where an import may depend on the rank."""
        if len(sys.modules) == self._count or os.environ.get("SAVECHECK_RANKS", "1") != "1":
            return
        names = []
        for name, module in list(sys.modules.items()):
            file = None if name in self._known else getattr(module, "__dict__", {}).get("__file__")
            if file is not None and not self._is_users(file):
                names.append(f"{name}\n")
        with contextlib.suppress(OSError):
            os.write(self._names, "".join(names).encode())

    def adopt(self) -> bool:
        """In the worker. Says whether there were any."""
        told = os.pread(self._names, os.fstat(self._names).st_size - self._read, self._read)
        self._read += len(told)
        names = [name for name in told.decode().split() if name not in self._known]
        # A module is listed after those that it imports, so the outermost come first.
        for name in reversed(names):
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        if names:
            self._known.update(names, sys.modules)
            self._count = len(sys.modules)
        return bool(names)
