"""`torch.distributed.checkpoint` through its adapter, saving to one path again and again."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from savecheck.safe import dcp


def state(version: int) -> dict[str, Any]:
    random = torch.Generator().manual_seed(version)
    return {name: torch.randn(32, 32, generator=random) for name in ("first", "second")}


def save(state: dict[str, Any], dir: Path | str) -> None:
    if int(os.environ["SAVECHECK_RANKS"]) > 1:
        dist.init_process_group("gloo")
    dcp.save(state, checkpoint_id=f"{dir}/run/checkpoint")


def load(dir: Path | str) -> dict[str, Any]:
    loaded = state(0)
    dcp.load(loaded, checkpoint_id=f"{dir}/run/checkpoint")
    return loaded
