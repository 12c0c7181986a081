"""safetensors, a file for each rank."""

from functools import partial
from pathlib import Path

from model_state import DEVICE, Tensors, own_file, read_shares, share, state
from safetensors.torch import load_file, save_file

__all__ = ["load", "save", "state"]


def save(state: Tensors, folder: Path) -> None:
    write_share(share(state), folder)


def write_share(tensors: Tensors, folder: Path) -> None:
    save_file(tensors, own_file(folder, "safetensors"))


def load(folder: Path) -> Tensors:
    return read_shares(folder, "safetensors", partial(load_file, device=DEVICE))
