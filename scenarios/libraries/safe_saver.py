"""The same `torch.save`, inside a `savecheck.safe.Store`."""

from pathlib import Path
from typing import Any

import torch
from torch_save import state

from savecheck import safe

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    with safe.Store(dir, keep=1).save(state["step"]) as folder:
        torch.save(state, folder / "model.pt")


def load(dir: Path) -> Any:
    return safe.Store(dir).load(lambda folder: torch.load(folder / "model.pt"))
