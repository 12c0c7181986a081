"""torch's global hooks. They are set while torch is being imported, so all else is loaded later."""

from __future__ import annotations

import sys
import warnings
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from savecheck_torch.steps import Steps

_steps: Steps | None = None


def _watcher() -> Steps:
    global _steps
    if _steps is None:
        from savecheck_torch.steps import Steps

        _steps = Steps()
    return _steps


def watch(optimizers: ModuleType) -> None:
    """`optimizers` is `torch.optim.optimizer`, which has had these hooks since torch 2.0."""
    if not hasattr(optimizers, "register_optimizer_step_post_hook"):
        return
    torch: Any = sys.modules["torch"]
    eagerly = getattr(torch, "_disable_dynamo", lambda function: function)
    optimizers.register_optimizer_step_pre_hook(eagerly(lambda own, *_: _watcher().before(own)))
    optimizers.register_optimizer_step_post_hook(eagerly(lambda own, *_: _watcher().after(own)))

    # Compiled code gets nothing from these two, and so is what it would be without them.
    def enter(module: Any, _: object) -> None:
        if not torch.compiler.is_compiling():
            _watcher().calls.enter(module)

    def leave(module: Any, *call: object) -> None:
        if not torch.compiler.is_compiling():
            _watcher().calls.leave(module, call[:-1], call[-1])

    modules = sys.modules["torch.nn.modules.module"]
    try:
        modules.register_module_forward_hook(leave, with_kwargs=True, always_call=True)
    except TypeError:
        return  # Such a torch does not show a call's keywords, so its input stays unseen.
    modules.register_module_forward_pre_hook(enter)
    warnings.filterwarnings("ignore", ".*when there are global hooks on modules")
