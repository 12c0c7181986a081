"""What a warm worker learns from its forks."""

from __future__ import annotations

import contextlib
import importlib
import json
import linecache
import os
import re
import signal
import sys
from collections.abc import Callable

from savecheck_worker.sharing import has_a_child, open_files, sparing_the_gpu
from savecheck_worker.warmth import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MFD_CLOEXEC = 1
#: Patterns made from temp names are new in every fork.
MOST_PATTERNS, MANY_PATTERNS = 4096, 100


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
        import_harmless([name for name in reversed(modules) if name not in self._modules])
        self._modules.update(modules)
        for pattern, flags in patterns:
            self._patterns[pattern, flags] = self._compiled(pattern, flags)
        for source in sources:
            linecache.getlines(source)


def import_harmless(names: list[str]) -> None:
    """Leaves to the forks what starts something as it is imported, as MPI and parts of torch do.

    Each try repeats some imports, so the rest of such a module's package is left with it.
    """
    while names := [name for name in names if name not in sys.modules]:
        harmless = _count_harmless(names)
        for name in names[:harmless]:
            _try_import(name)
        rest = [(name.partition(".")[0], name) for name in names[harmless:]]
        names = [name for package, name in rest if package != rest[0][0]]


def _try_import(name: str) -> None:
    with contextlib.suppress(Exception), sparing_the_gpu():
        importlib.import_module(name)


def _count_harmless(names: list[str]) -> int:
    """How many a spare fork imports before one ends it, or leaves a descriptor or a child."""
    counted, counter = os.pipe()
    scout = os.fork()
    if scout == 0:
        try:
            os.setpgid(0, 0)
            files = open_files()
            for name in names:
                _try_import(name)
                if has_a_child() or not open_files() <= files:
                    break
                os.write(counter, b".")
        finally:
            os.kill(-os.getpid(), signal.SIGKILL)
    os.waitpid(scout, 0)
    # What it has started may still hold the pipe, so its end is marked.
    os.write(counter, b"!")
    with open(counted, "rb", 0) as marks, open(counter, "wb"):
        return marks.read(len(names) + 1).count(b".")
