"""`safe.atomic` around a bare `torch.save`."""

from pathlib import Path
from typing import Any

import torch
from safe_torch import state

from savecheck import safe

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    with safe.atomic(dir / "run/model.pt") as temp:
        torch.save(state, temp)


def load(dir: Path) -> Any:
    return torch.load(dir / "run/model.pt")
