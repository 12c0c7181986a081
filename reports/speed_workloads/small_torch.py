"""`torch.save` of a 256 KiB state."""

from pathlib import Path
from typing import Any

import torch


def state(version: int) -> dict[str, Any]:
    random = torch.Generator().manual_seed(version)
    return {f"w{layer}": torch.randn(128, 128, generator=random) for layer in range(4)}


def save(state: dict[str, Any], dir: Path) -> None:
    torch.save(state, dir / "model.pt")


def load(dir: Path) -> Any:
    return torch.load(dir / "model.pt")
