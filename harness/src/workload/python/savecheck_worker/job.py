"""A user's own script as the job of a warm worker: its libraries are imported once, and each fork
runs it as `__main__`."""

from __future__ import annotations

import ast
import contextlib
import importlib
import json
import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from savecheck_worker.sharing import Watch, sparing_the_gpu
from savecheck_worker.sources import Project, tell_source_lines


class Job:
    def __init__(self, target: list[str]) -> None:
        """`target` is a script's path, or `-m` and a module."""
        self._target = target[-1]
        self._is_module = len(target) == 2
        here = os.getcwd() if self._is_module else os.path.dirname(os.path.realpath(self._target))
        self.project = Project(here)
        # The worker's own, which must outlive its place in `sys.modules`.
        self._worker = sys.modules["__main__"]

    def warm(self, watch: Watch) -> None:
        """None of the user's own code runs here, since it may read its arguments or its rank."""
        file = _source_of(self._target) if self._is_module else self._target
        sys.argv[:] = [self._target]
        with watch.watching(), sparing_the_gpu():
            _import_libraries(file, self.project.owns, set())

    def play(self) -> None:
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        # In place, since a library may have kept the list when it was imported.
        sys.argv[:] = [self._target, *json.loads(os.environ.pop("SAVECHECK_ARGUMENTS"))]
        if os.environ.pop("SAVECHECK_TELL_SOURCE", None):
            tell_source_lines(self.project)
        os.environ.pop("SAVECHECK_ROLE", None)
        main = sys.modules["__main__"] = ModuleType("__main__")
        if self._is_module:
            # What `python -m` itself calls. The public `run_module` puts `__main__` back too early.
            vars(runpy)["_run_module_as_main"](self._target)
        else:
            file = main.__file__ = os.path.abspath(self._target)
            exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))


def _source_of(module: str) -> str | None:
    """Finds a module's file without importing the packages above it."""
    folders, spec = sys.path, None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        folders = list(spec.submodule_search_locations or []) if spec else []
    return spec.origin if spec else None


def _import_libraries(file: str | None, owns: Callable[[str | None], bool], seen: set[str]) -> None:
    """Those that `file` imports at its top level, by itself or through the user's other modules."""
    # A command that a package installs has no suffix.
    if file is None or file in seen or Path(file).suffix not in (".py", ""):
        return
    seen.add(file)
    try:
        statements = ast.parse(Path(file).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return  # The first fork says so, in Python's own words.
    for statement in statements:
        wanted: list[tuple[str, list[str]]] = []
        if isinstance(statement, ast.Import):
            wanted = [(alias.name, []) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            wanted = [(statement.module, [alias.name for alias in statement.names])]
        for module, names in wanted:
            source = _source_of(module)
            if owns(source) or owns(_source_of(module.partition(".")[0])):
                _import_libraries(source, owns, seen)
                continue
            # A script may change `sys.path` first. Each fork then imports it, or fails, by itself.
            with contextlib.suppress(Exception):
                imported = importlib.import_module(module)
                # Large libraries import each part only when it is asked for.
                for name in names:
                    getattr(imported, name, None) or __import__(module, fromlist=[name])
