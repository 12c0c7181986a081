"""`torch.distributed.checkpoint.save` by every rank of a gloo group."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver

NAMES = ("encoder", "decoder")


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {name: torch.randn(32, 40) for name in NAMES}


def save(state: dict[str, Any], dir: Path) -> None:
    dist.init_process_group("gloo")
    state_dict_saver.save(state, checkpoint_id=dir)
    dist.destroy_process_group()


def load(dir: Path) -> dict[str, Any]:
    loaded = {name: torch.zeros(32, 40) for name in NAMES}
    state_dict_loader.load(loaded, checkpoint_id=dir, no_dist=True)
    return loaded
