"""The safe saver around `torch.save`."""

from pathlib import Path
from typing import Any

import torch
from safe_store import store_in

from savecheck import safe


def state(version: int) -> dict[str, Any]:
    random = torch.Generator().manual_seed(version)
    return {"step": version, "weight": torch.randn(48, 48, generator=random)}


def save(state: dict[str, Any], dir: Path) -> None:
    with store_in(dir).save(state["step"]) as folder:
        torch.save(state, folder / "model.pt")


def load(dir: Path) -> Any:
    return safe.Store(dir).load(lambda folder: torch.load(folder / "model.pt"))
