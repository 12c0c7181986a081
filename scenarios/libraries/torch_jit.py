"""`torch.jit.save` of a TorchScript module, over the last one."""

from pathlib import Path
from typing import Any

import torch

MODEL: Any = torch.jit.script(torch.nn.Linear(40, 32))


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {"weight": torch.randn(32, 40), "bias": torch.randn(32)}


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.load_state_dict(state)
    torch.jit.save(MODEL, dir / "model.pt")


def load(dir: Path) -> Any:
    jit: Any = torch.jit
    return jit.load(dir / "model.pt").state_dict()
