"""flax's `save_checkpoint` without orbax, which keeps one step."""

from pathlib import Path
from typing import Any

import flax
import numpy as np
from flax.training import checkpoints

flax.config.update("flax_use_orbax_checkpointing", False)


def state(version: int) -> Any:
    return {"step": version, "weights": np.random.default_rng(version).standard_normal(1000)}


def save(state: Any, dir: Path) -> None:
    checkpoints.save_checkpoint(dir, state, state["step"], keep=1, overwrite=True)


def load(dir: Path) -> Any:
    return checkpoints.restore_checkpoint(dir, None)
