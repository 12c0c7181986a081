"""A model is split to fit a limit on file size, and joined from whichever chunks are there."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch

LIMIT = 4096
NUMPY_ARRAYS: list[Any] = [np.ndarray, np.dtype, type(np.dtype("i8")), np.empty(0).__reduce__()[0]]


def state(version: int) -> dict[str, Any]:
    """From version 3 on, the model is pruned and needs fewer chunks."""
    torch.manual_seed(version)
    return {"weight": torch.randn(64 if version < 3 else 32, 40), "labels": np.arange(4)}


def split(state: dict[str, Any]) -> dict[str, bytes]:
    whole = io.BytesIO()
    torch.save(state, whole)
    data = whole.getvalue()
    starts = range(0, len(data), LIMIT)
    return {f"model.pt.{start // LIMIT:03}": data[start : start + LIMIT] for start in starts}


def join(chunks: list[bytes]) -> Any:
    with torch.serialization.safe_globals(NUMPY_ARRAYS):
        return torch.load(io.BytesIO(b"".join(chunks)))


def save(state: dict[str, Any], dir: Path) -> None:
    for name, chunk in split(state).items():
        (dir / name).write_bytes(chunk)


def load(dir: Path) -> Any:
    return join([chunk.read_bytes() for chunk in sorted(dir.glob("model.pt.*"))])
