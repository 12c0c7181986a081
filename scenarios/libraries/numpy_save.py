"""`numpy.save` over the last array."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import default_rng


def state(version: int) -> Any:
    return default_rng(version).standard_normal((50, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    np.save(dir / "weights.npy", state)


def load(dir: Path) -> Any:
    return np.load(dir / "weights.npy")
