"""`torch.save` over the last checkpoint, in its default zip format."""

from pathlib import Path
from typing import Any

import torch


def state(version: int) -> dict[str, Any]:
    random = torch.Generator().manual_seed(version)
    return {"step": version, "layers": [torch.randn(32, 40, generator=random) for _ in range(2)]}


def save(state: dict[str, Any], dir: Path) -> None:
    torch.save(state, dir / "model.pt")


def load(dir: Path) -> Any:
    return torch.load(dir / "model.pt")
