"""zarr's `create_array` with `overwrite=True`, of an array in four chunks."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    zarr.create_array(dir / "array.zarr", data=state, chunks=(10, 50), overwrite=True)


def load(dir: Path) -> Any:
    return zarr.open_array(dir / "array.zarr", mode="r")[...]
