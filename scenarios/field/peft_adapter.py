"""PEFT's `save_pretrained` of a LoRA adapter, into the last adapter's folder."""

from pathlib import Path
from typing import Any

import peft
import torch


def base() -> Any:
    return torch.nn.Sequential(torch.nn.Linear(32, 32))


def adapted(alpha: int) -> Any:
    return peft.get_peft_model(base(), peft.LoraConfig(target_modules=["0"], lora_alpha=alpha))


def described(model: Any) -> Any:
    alpha = model.peft_config["default"].lora_alpha
    return {"alpha": alpha, "weights": peft.get_peft_model_state_dict(model)}


def state(version: int) -> Any:
    torch.manual_seed(version)
    return described(adapted(8 * version))


def save(state: Any, dir: Path) -> None:
    model = adapted(state["alpha"])
    peft.set_peft_model_state_dict(model, state["weights"])
    model.save_pretrained(dir)


def load(dir: Path) -> Any:
    return described(peft.PeftModel.from_pretrained(base(), dir))
