"""Lightning's `Trainer.save_checkpoint`, with TMPDIR on another filesystem."""

from pathlib import Path
from typing import Any

import lightning
import torch


class Model(lightning.LightningModule):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(40, 32)


MODEL = Model()
TRAINER = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
TRAINER.strategy.connect(MODEL)


def state(version: int) -> Any:
    torch.manual_seed(version)
    return Model().state_dict()


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.load_state_dict(state)
    TRAINER.save_checkpoint(dir / "last.ckpt")


def load(dir: Path) -> Any:
    return Model.load_from_checkpoint(dir / "last.ckpt", weights_only=True).state_dict()
