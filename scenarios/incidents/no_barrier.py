"""Every rank calls `save_pretrained` under accelerate, and goes on to load without waiting."""

from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from transformers import GPT2Config, GPT2Model

SIZES: dict[str, Any] = {"vocab_size": 16, "n_positions": 4, "n_embd": 4, "n_head": 1}
MODEL: Any = GPT2Model(GPT2Config(**SIZES, n_layer=1, bos_token_id=0, eos_token_id=0))


def state(version: int) -> dict[str, Any]:
    random = torch.Generator().manual_seed(version)
    return {name: torch.rand(w.shape, generator=random) for name, w in MODEL.state_dict().items()}


def join_group(state: dict[str, Any]) -> Any:
    MODEL.load_state_dict(state)
    return Accelerator(cpu=True)


def save(state: dict[str, Any], dir: Path) -> None:
    join_group(state).unwrap_model(MODEL).save_pretrained(dir)


def load(dir: Path) -> Any:
    return GPT2Model.from_pretrained(dir, local_files_only=True).state_dict()
