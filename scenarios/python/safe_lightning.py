"""Lightning's `Trainer` with its one added line, and TMPDIR on another filesystem."""

from pathlib import Path
from typing import Any

import lightning
import torch

from savecheck import safe

MODEL: Any = lightning.LightningModule()
MODEL.layer = torch.nn.Linear(40, 32)
TRAINER = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
TRAINER.strategy.connect(MODEL)
safe.protect(TRAINER)


def state(version: int) -> Any:
    torch.manual_seed(version)
    return torch.nn.Linear(40, 32).state_dict(prefix="layer.")


def save(state: dict[str, Any], dir: Path | str) -> None:
    MODEL.load_state_dict(state)
    TRAINER.save_checkpoint(f"{dir}/run/last.ckpt")


def load(dir: Path | str) -> Any:
    return TRAINER.strategy.load_checkpoint(f"{dir}/run/last.ckpt", weights_only=True)["state_dict"]
