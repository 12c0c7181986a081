"""A Lightning run that keeps `last.ckpt`, and resumes from it: job_lightning.py DIR"""

import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import save_file


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(64, 32)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = (self.layer(batch) - 1).square().mean()
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


out = Path(sys.argv[1])
lightning.seed_everything(0)
model, data = Regression(), torch.randn(8, 64)
keeper = ModelCheckpoint(out, save_last=True)
trainer = lightning.Trainer(max_epochs=4, callbacks=[keeper], logger=False, devices=1)
last = out / "last.ckpt"
batches = torch.utils.data.DataLoader(list(data), batch_size=4)  # type: ignore[arg-type, var-annotated, unused-ignore]
trainer.fit(model, batches, ckpt_path=last if last.exists() else None)
save_file(model.state_dict(), out / "final.safetensors")
os.sync()  # No checkpoint adapter covers a file that the script writes itself.
