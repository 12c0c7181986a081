"""accelerate's `save_state` of a model and its optimizer, into the last checkpoint's folder."""

from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

ACCELERATOR = Accelerator(cpu=True)
MODEL = torch.nn.Linear(40, 32, bias=False)
OPTIMIZER = torch.optim.SGD(MODEL.parameters(), lr=0.1, momentum=0.9)
ACCELERATOR.prepare(MODEL, OPTIMIZER)


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {"weight": torch.randn(32, 40), "momentum": torch.randn(32, 40)}


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.weight.data = state["weight"]
    OPTIMIZER.state[MODEL.weight]["momentum_buffer"] = state["momentum"]
    ACCELERATOR.save_state(str(dir))


def load(dir: Path) -> dict[str, Any]:
    ACCELERATOR.load_state(str(dir))
    return {"weight": MODEL.weight, "momentum": OPTIMIZER.state[MODEL.weight]["momentum_buffer"]}
