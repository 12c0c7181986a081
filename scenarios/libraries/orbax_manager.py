"""orbax's `CheckpointManager`, which keeps one step and restores the latest."""

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp
from orbax_force import state

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    with ocp.CheckpointManager(dir, options=ocp.CheckpointManagerOptions(max_to_keep=1)) as manager:
        if not manager.save(state["step"], args=ocp.args.StandardSave(state)):
            raise RuntimeError(f"the manager declined step {state['step']}")


def load(dir: Path) -> Any:
    with ocp.CheckpointManager(dir) as manager:
        return manager.restore(manager.latest_step(), args=ocp.args.StandardRestore(state(0)))
