"""Lightning, with `ModelCheckpoint(every_n_train_steps=...)` and `ckpt_path`"""

import sys
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from witness import BATCH, ROWS, SAVE_EVERY, STEPS, Model


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = Model()

    def training_step(self, batch: dict[str, torch.Tensor]) -> Any:
        return self.model(**batch)

    def configure_optimizers(self) -> Any:
        optimizer, schedule = self.model.with_optimizer()
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


lightning.seed_everything(0)
last = Path(sys.argv[1], "last.ckpt")
keeper = ModelCheckpoint(last.parent, save_last=True, every_n_train_steps=SAVE_EVERY)
trainer = lightning.Trainer(max_steps=STEPS, callbacks=[keeper], logger=False, devices=1)
batches: Any = torch.utils.data.DataLoader(ROWS, BATCH, shuffle=True)  # type: ignore[arg-type]
trainer.fit(Module(), batches, ckpt_path=last if last.exists() else None)
