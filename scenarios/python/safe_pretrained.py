"""The safe saver around a sharded `save_pretrained`."""

from pathlib import Path
from typing import Any

import torch
from safe_store import store_in
from transformers import GPT2Config, GPT2Model

from savecheck import safe

SIZES: dict[str, Any] = {"vocab_size": 64, "n_positions": 8, "n_embd": 8, "n_head": 1}
MODEL: Any = GPT2Model(GPT2Config(**SIZES, n_layer=1, bos_token_id=0, eos_token_id=0))


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    weights = {name: torch.randn_like(weight) for name, weight in MODEL.state_dict().items()}
    return {"step": version, "weights": weights}


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.load_state_dict(state["weights"])
    MODEL.config.step = state["step"]
    with store_in(dir).save(state["step"]) as folder:
        MODEL.save_pretrained(folder, max_shard_size="4KB")


def load(dir: Path) -> dict[str, Any]:
    model = safe.Store(dir).load(GPT2Model.from_pretrained)
    return {"step": model.config.step, "weights": dict(model.state_dict())}
