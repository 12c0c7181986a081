"""The safe saver around a sharded `save_pretrained`."""

from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2Model

from savecheck import safe

CONFIG: dict[str, Any] = {
    "vocab_size": 64,
    "n_positions": 8,
    "n_embd": 8,
    "n_layer": 1,
    "n_head": 1,
}


def new_model() -> Any:
    return GPT2Model(GPT2Config(**CONFIG, bos_token_id=0, eos_token_id=0))


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {"step": version, "weights": dict(new_model().state_dict())}


def save(state: dict[str, Any], dir: Path) -> None:
    model = new_model()
    model.load_state_dict(state["weights"])
    model.config.step = state["step"]
    with safe.Store(dir, keep=2).save(state["step"]) as folder:
        model.save_pretrained(folder, max_shard_size="4KB")


def load(dir: Path) -> dict[str, Any]:
    model = safe.Store(dir).load(GPT2Model.from_pretrained)
    return {"step": model.config.step, "weights": dict(model.state_dict())}
