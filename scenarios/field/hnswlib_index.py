"""hnswlib's `save_index` over the last index."""

from pathlib import Path
from typing import Any

import hnswlib
import numpy as np


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    index = hnswlib.Index("l2", 50)
    index.init_index(len(state))
    index.add_items(state, num_threads=1)
    index.save_index(str(dir / "vectors.bin"))


def load(dir: Path) -> Any:
    index = hnswlib.Index("l2", 50)
    index.load_index(str(dir / "vectors.bin"))
    return index.get_items(sorted(index.get_ids_list()))
