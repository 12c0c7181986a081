"""`faiss.write_index` over the last index."""

from pathlib import Path
from typing import Any

import faiss
import numpy as np


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    index = faiss.IndexFlatL2(state.shape[1])
    index.add(state)
    faiss.write_index(index, str(dir / "vectors.faiss"))


def load(dir: Path) -> Any:
    index = faiss.read_index(str(dir / "vectors.faiss"))
    return index.reconstruct_n(0, index.ntotal)
