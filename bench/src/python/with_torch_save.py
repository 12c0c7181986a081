"""`torch.save`, a file for each rank."""

from functools import partial
from pathlib import Path

import torch
from model_state import DEVICE, Tensors, own_file, read_shares, share, state

__all__ = ["load", "save", "state"]


def save(state: Tensors, folder: Path) -> None:
    torch.save(share(state), own_file(folder, "pt"))


def load(folder: Path) -> Tensors:
    return read_shares(folder, "pt", partial(torch.load, map_location=DEVICE))
