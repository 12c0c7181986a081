"""`torch.distributed.checkpoint.save` to the URL of the last checkpoint."""

from typing import Any

import torch
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {name: torch.randn(32, 40) for name in ("encoder", "decoder")}


def save(state: dict[str, Any], dir: str) -> None:
    state_dict_saver.save(state, checkpoint_id=dir, no_dist=True)


def load(dir: str) -> dict[str, Any]:
    state_dict_loader.load(loaded := state(0), checkpoint_id=dir, no_dist=True)
    return loaded
