"""transformers' `save_pretrained` into the folder of the last checkpoint, as one weights file."""

from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2Model

SIZES: dict[str, Any] = {"vocab_size": 160, "n_positions": 8, "n_embd": 8, "n_head": 1}
MODEL: Any = GPT2Model(GPT2Config(**SIZES, n_layer=1, bos_token_id=0, eos_token_id=0))


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {name: torch.randn_like(weight) for name, weight in MODEL.state_dict().items()}


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.load_state_dict(state)
    MODEL.save_pretrained(dir)


def load(dir: Path) -> Any:
    return GPT2Model.from_pretrained(dir, local_files_only=True).state_dict()
