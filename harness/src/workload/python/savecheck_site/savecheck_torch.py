"""Tells savecheck of each step that a torch optimizer takes."""

from __future__ import annotations

import os
import sys
from types import FrameType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: The distributed checkpoint's function that takes a step at a rate of 0, to make the state exist.
MAKES_STATE = "_init_optim_state"
#: The optimizers inside `step`. A subclass that calls its parent's runs the hooks twice.
_stepping: set[int] = set()


def watch(optimizers: ModuleType) -> None:
    """`optimizers` is `torch.optim.optimizer`, which has had these hooks since torch 2.0."""
    if hasattr(optimizers, "register_optimizer_step_post_hook"):
        optimizers.register_optimizer_step_pre_hook(_before_step)
        optimizers.register_optimizer_step_post_hook(_after_step)


def _before_step(optimizer: Any, *_: object) -> None:
    _stepping.add(id(optimizer))


def _after_step(optimizer: Any, *_: object) -> None:
    if id(optimizer) not in _stepping:
        return
    _stepping.remove(id(optimizer))
    path = os.environ.get("SAVECHECK_STEPS")
    if path and _is_first_rank() and not _only_makes_state():
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return  # Nobody listens to a command that sets the job up, or reads its result.
        os.set_blocking(pipe, True)
        os.write(pipe, _name(optimizer).encode() + b"\n")
        os.close(pipe)


def _name(optimizer: Any) -> str:
    """The same in every process, and seldom for two optimizers of one job."""
    shapes = tuple(tuple(it.shape) for group in optimizer.param_groups for it in group["params"])
    return f"{type(optimizer).__name__} {hash(shapes)}"


def _is_first_rank() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.environ.get("RANK", "0") == "0"


def _only_makes_state() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != MAKES_STATE:
        frame = frame.f_back
    return frame is not None
