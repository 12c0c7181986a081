"""`torch.distributed.checkpoint.save`."""

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from model_state import DEVICE, RANKS, Tensors, layout, rank, share, state, step_of
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver

__all__ = ["load", "save", "state"]


def join_ranks(state: Tensors) -> None:
    if RANKS > 1 and not dist.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        meeting = Path(tempfile.gettempdir(), f"ranks-of-step-{step_of(state)}")
        dist.init_process_group("gloo", meeting.as_uri(), world_size=RANKS, rank=rank())


def save(state: Tensors, folder: Path) -> None:
    join_ranks(state)
    state_dict_saver.save(share(state), checkpoint_id=folder)


def load(folder: Path) -> Tensors:
    tensors = {
        name: torch.empty(shape, dtype=dtype, device=DEVICE)
        for name, (shape, dtype) in layout().items()
    }
    tensors["step"] = torch.tensor([0])
    state_dict_loader.load(tensors, checkpoint_id=folder, no_dist=True)
    return tensors
