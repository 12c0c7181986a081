"""h5py, which writes a dataset into a file opened with `"w"`."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    with h5py.File(dir / "weights.h5", "w") as file:
        file["weights"] = state


def load(dir: Path) -> Any:
    with h5py.File(dir / "weights.h5") as file:
        return file["weights"][...]
