"""`torch.save` over the last checkpoint, in the format from before PyTorch 1.6."""

from pathlib import Path
from typing import Any

import torch
from torch_save import load, state

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    torch.save(state, dir / "model.pt", _use_new_zipfile_serialization=False)
