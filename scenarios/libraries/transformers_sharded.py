"""transformers' `save_pretrained` into the folder of the last checkpoint, in shards."""

from pathlib import Path
from typing import Any

from transformers_single import MODEL, load, state

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.load_state_dict(state)
    MODEL.save_pretrained(dir, max_shard_size="6KB")
