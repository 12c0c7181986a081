"""Runs at the start of each Python process of a job, and watches torch once that is imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

HERE = os.path.dirname(__file__)
OPTIMIZERS = "torch.optim.optimizer"


class _Finder:
    """Finds no module by itself."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None, /
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == OPTIMIZERS else None
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_watch(module: ModuleType) -> None:
            run(module)
            hooks.watch(module)

        vars(spec.loader)["exec_module"] = run_and_watch
        return spec


def _run_the_hidden_one() -> None:
    spec = PathFinder.find_spec(__name__)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if probe := os.environ.get("SAVECHECK_PROBE"):
    import savecheck_start

    savecheck_start.tell(probe)

from savecheck_torch import hooks  # noqa: E402 (before its folder leaves the path)

sys.path[:] = [folder for folder in sys.path if folder != HERE]
sys.meta_path.insert(0, _Finder())
_run_the_hidden_one()
