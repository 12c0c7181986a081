"""One way to save, which leaves the five earlier checkpoints alone until it has succeeded."""

from pathlib import Path
from typing import Any

import torch
from robust_save import KEEP, State, state

from savecheck import safe

__all__ = ["load", "save", "state"]


def save(state: State, dir: Path) -> None:
    with safe.Store(dir, keep=KEEP).save(state["step"]) as folder:
        torch.save(state, folder / "checkpoint.pt")


def load(dir: Path) -> Any:
    return safe.Store(dir).load(lambda folder: torch.load(folder / "checkpoint.pt"))
