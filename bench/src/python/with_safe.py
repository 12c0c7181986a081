"""`savecheck.safe` around safetensors."""

from pathlib import Path

import with_safetensors
from model_state import RANKS, Tensors, rank, state, step_of

from savecheck.safe import Ranks, Store

__all__ = ["load", "save", "state"]


def store_in(folder: Path) -> Store:
    return Store(folder, keep=2, ranks=Ranks(rank(), RANKS, job="bench"))


def save(state: Tensors, folder: Path) -> None:
    with store_in(folder).save(step_of(state)) as staged:
        with_safetensors.save(state, staged)


def load(folder: Path) -> Tensors:
    return Store(folder).load(with_safetensors.load)
