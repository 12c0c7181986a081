"""What a warm worker does once, so that its forks need not."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import io
import json
import linecache
import os
import re
import sys
import time
import traceback
from collections.abc import Callable

from savecheck_worker.digest import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MADV_COLLAPSE = 25
MFD_CLOEXEC = 1
HUGE_PAGE = 2 << 20
#: A small worker's forks write to most of its pages, and would only split huge ones again.
SMALLEST_REGION = 8 << 20
#: On a busy host the kernel can take seconds over huge pages, which would undo their gain.
SECONDS_FOR_HUGE_PAGES = 0.5
#: Python specialises a function's bytecode after eight calls.
REHEARSALS = 10
#: Patterns made from temp names are new in every fork.
MOST_PATTERNS, MANY_PATTERNS = 4096, 100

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


class Lessons:
    """Work of the forks that gives the same result every time, for the worker to do once.

    That is the libraries imported inside a function, the regular expressions compiled (a save with
    transformers compiles a thousand), and the source files read for a traceback.
    """

    def __init__(self, is_users: Callable[[str | None], bool]) -> None:
        self._is_users = is_users
        # Some builds of Python lack `os.memfd_create`.
        self._told = libc.memfd_create(b"lessons", MFD_CLOEXEC)
        self._read = 0
        self._modules, self._count = set(sys.modules), len(sys.modules)
        self._sources = len(linecache.cache)
        self._patterns: dict[tuple[str, int], object] = {}
        self._new_patterns: list[tuple[str, int]] = []
        # Below `re`'s own cache, which holds only 512.
        compiler: Any = getattr(re, "_compiler", None) or vars(re)["sre_compile"]
        self._compile, compiler.compile = compiler.compile, self._compiled

    def _compiled(self, pattern: object, flags: int = 0) -> object:
        if type(pattern) is not str:
            return self._compile(pattern, flags)
        if (pattern, flags) in self._patterns:
            return self._patterns[pattern, flags]
        compiled = self._compile(pattern, flags)
        if len(self._patterns) < MOST_PATTERNS:
            self._new_patterns.append((pattern, int(flags)))
        return compiled

    def tell(self, succeeded: bool) -> None:
        """In a fork, as it ends."""
        # A failure may have cut an import short.
        imported = len(sys.modules) != self._count and succeeded
        sources = [] if len(linecache.cache) == self._sources else list(linecache.cache)
        lesson = [self._new_modules() if imported else [], self._new_patterns, sources]
        if any(lesson):
            with contextlib.suppress(OSError):
                os.write(self._told, json.dumps(lesson).encode() + b"\n")

    def _new_modules(self) -> list[str]:
        new = [item for item in list(sys.modules.items()) if item[0] not in self._modules]
        files = [(name, getattr(module, "__dict__", {}).get("__file__")) for name, module in new]
        return [name for name, file in files if file is not None and not self._is_users(file)]

    def has_news(self) -> bool:
        return os.fstat(self._told).st_size > self._read

    def adopt(self) -> bool:
        """In the worker. Says whether that took much memory."""
        told = os.pread(self._told, os.fstat(self._told).st_size - self._read, self._read)
        self._read += len(told)
        modules, patterns = len(sys.modules), len(self._patterns)
        for line in told.splitlines():
            # A fork can be killed as it writes.
            with contextlib.suppress(ValueError):
                self._learn(*json.loads(line))
        self._modules.update(sys.modules)
        self._count, self._sources = len(sys.modules), len(linecache.cache)
        self._new_patterns.clear()
        return self._count > modules or len(self._patterns) > patterns + MANY_PATTERNS

    def _learn(self, modules: list[str], patterns: list[Any], sources: list[str]) -> None:
        # A module is listed after those that it imports, so the outermost come first.
        for name in reversed([name for name in modules if name not in self._modules]):
            self._modules.add(name)
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        for pattern, flags in patterns:
            self._patterns[pattern, flags] = self._compiled(pattern, flags)
        for source in sources:
            linecache.getlines(source)
