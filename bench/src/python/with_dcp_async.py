"""`torch.distributed.checkpoint.async_save`, with its defaults."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from model_state import Tensors, share, state
from torch.distributed.checkpoint.state_dict_saver import async_save
from with_dcp import join_ranks, load

__all__ = ["load", "save", "save_in_background", "state"]


def save_in_background(state: Tensors, folder: Path) -> Callable[[], object]:
    join_ranks(state)
    future: Any = async_save(share(state), checkpoint_id=folder)
    return lambda: future.result()


def save(state: Tensors, folder: Path) -> None:
    save_in_background(state, folder)()
