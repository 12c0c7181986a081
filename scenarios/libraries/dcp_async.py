"""`torch.distributed.checkpoint.async_save`, whose future nobody looks at."""

from pathlib import Path
from typing import Any

from dcp_ranks import load, state
from torch.distributed.checkpoint.state_dict_saver import async_save

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    async_save(state, checkpoint_id=dir, no_dist=True)
