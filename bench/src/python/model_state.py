"""What the built-in Python strategies save: a transformer's bf16 weights and Adam's moments."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch

Tensors = dict[str, torch.Tensor]

SIZE = int(os.environ["SAVECHECK_BENCH_SIZE"])
RANKS = int(os.environ["SAVECHECK_BENCH_RANKS"])
DEVICE = os.environ["SAVECHECK_BENCH_DEVICE"]

COPIES = {"model": torch.bfloat16, "exp_avg": torch.float32, "exp_avg_sq": torch.float32}
LAYER = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}


def rank() -> int:
    return int(os.environ.get("SAVECHECK_RANK", "0"))


def layout() -> dict[str, tuple[tuple[int, int], torch.dtype]]:
    parameters = SIZE // sum(dtype.itemsize for dtype in COPIES.values())
    layers = min(16, 1 + SIZE // 2**24)
    per_layer = sum(rows * columns for rows, columns in LAYER.values())
    # A tenth is left for the embedding, which makes up the size.
    width = max(1, math.isqrt(parameters * 9 // 10 // layers // per_layer))
    shapes = {
        f"layers.{layer}.{name}": (rows * width, columns * width)
        for layer in range(layers)
        for name, (rows, columns) in LAYER.items()
    }
    shapes["embedding"] = (max(1, parameters // width - layers * per_layer * width), width)
    return {
        f"{copy}.{name}": (shape, dtype)
        for copy, dtype in COPIES.items()
        for name, shape in shapes.items()
    }


@lru_cache(maxsize=1)
def state(version: int) -> Tensors:
    """The same on every rank, as in data-parallel training."""
    if DEVICE == "cuda":
        torch.cuda.set_device(rank() % torch.cuda.device_count())
    random = torch.Generator().manual_seed(version)
    tensors = {
        name: torch.randn(shape, generator=random, device="cpu").to(DEVICE, dtype)
        for name, (shape, dtype) in layout().items()
    }
    return {**tensors, "step": torch.tensor([version])}


def step_of(state: Tensors) -> int:
    return int(state["step"])


def share(state: Tensors) -> Tensors:
    """The part that this rank saves."""
    by_size = sorted(state, key=lambda name: (-state[name].nbytes, name))
    return {name: state[name] for name in by_size[rank() :: RANKS]}


def own_file(folder: Path, suffix: str) -> Path:
    return folder / f"rank-{rank()}.{suffix}"


def read_shares(folder: Path, suffix: str, read: Callable[[Path], Tensors]) -> Tensors:
    shares = (read(folder / f"rank-{rank}.{suffix}") for rank in range(RANKS))
    return {name: tensor for share in shares for name, tensor in share.items()}
