"""The safe saver around safetensors. With `--ranks`, each rank saves some of the tensors."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safe_store import store_in
from safetensors.numpy import load_file, save_file

from savecheck import safe

Tensors = dict[str, NDArray[np.generic]]


def state(version: int) -> Tensors:
    weight = np.random.default_rng(version).standard_normal((48, 48), np.float32)
    return {"step": np.array([version]), "weight": weight}


def save(state: Tensors, dir: Path) -> None:
    rank, count = int(os.environ["SAVECHECK_RANK"]), int(os.environ["SAVECHECK_RANKS"])
    share = {name: state[name] for name in sorted(state)[rank::count]}
    with store_in(dir).save(state["step"].item()) as folder:
        save_file(share, folder / f"rank-{rank}.safetensors")


def read(folder: Path) -> Tensors:
    shares = map(load_file, folder.glob("*.safetensors"))
    return {name: tensor for share in shares for name, tensor in share.items()}


def load(dir: Path) -> Tensors:
    return safe.Store(dir).load(read)
