"""orbax's `StandardCheckpointer.save` with `force=True`, over the last checkpoint."""

from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from numpy.random import default_rng

# Compute nothing with JAX up here: it would hang in the forked trials.


def state(version: int) -> dict[str, Any]:
    weight = default_rng(version).standard_normal((32, 40), np.float32)
    return {"step": version, "weight": weight}


def save(state: dict[str, Any], dir: Path) -> None:
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(dir / "model", state, force=True)


def load(dir: Path) -> Any:
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(dir / "model", state(0))
