"""Every rank calls `torch.save` on one path, in the legacy format."""

from pathlib import Path
from typing import Any

import torch


def state(version: int) -> list[Any]:
    torch.manual_seed(version)
    return [torch.randn(rows, 40) for rows in (8, 16, 24, 32, 40, 48)]


def save(state: list[Any], dir: Path) -> None:
    torch.save(state, dir / "model.pt", _use_new_zipfile_serialization=False)


def load(dir: Path) -> Any:
    return torch.load(dir / "model.pt")
