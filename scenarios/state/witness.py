"""A model and its data for the three jobs here, which can show their state without savecheck.

With `WITNESS=FILE` each step adds a line to that file, and with `STOP=N` the process dies as its
Nth step begins.
"""

from __future__ import annotations

import json
import os
import zlib
from typing import Any

import torch

STEPS, SAVE_EVERY, BATCH = 8, 3, 2
#: An epoch has four steps, so the checkpoints at 3 and 6 lie inside one.
ROWS = [{"inputs": torch.arange(8.0).mul(row + 1).sin()} for row in range(4 * BATCH)]


def _checksum(tensor: Any) -> int:
    return zlib.crc32(getattr(tensor, "_local_tensor", tensor).detach().clone().numpy().tobytes())


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.3))
        self.steps = 0
        self.optimizers: list[torch.optim.Optimizer] = []

    def with_optimizer(self) -> tuple[Any, Any]:
        self.optimizers = [torch.optim.Adam(self.parameters(), lr=0.01)]
        schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizers[0], lambda step: 0.9**step)
        return self.optimizers[0], schedule

    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        self.steps += 1
        if str(self.steps) == os.environ.get("STOP"):
            os._exit(9)
        if file := os.environ.get("WITNESS"):
            [optimizer] = self.optimizers
            state = {
                "weights": _checksum(self.layers[0].weight),
                "optimizer": [_checksum(it["exp_avg"]) for it in optimizer.state.values()],
                "learning-rate": optimizer.param_groups[0]["lr"],
                "random": _checksum(torch.get_rng_state()),
                "data": _checksum(inputs),
            }
            with open(file, "a") as lines:
                print(json.dumps(state), file=lines)
        return {"loss": (self.layers(inputs) - inputs).square().mean()}
