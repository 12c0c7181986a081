"""Lightning with its checkpoints in a bucket: s3_lightning.py URL last|newest [protected]"""

import sys
from typing import Any

import fsspec
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def training_step(self, batch: torch.Tensor) -> Any:
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), lr=0.01)


url, choice = sys.argv[1:3]
lightning.seed_everything(0)
keeper = ModelCheckpoint(url, save_last=choice == "last")
trainer = lightning.Trainer(max_epochs=4, callbacks=[keeper], logger=False, devices=1)
if "protected" in sys.argv:
    from savecheck import safe

    safe.protect(trainer)
newest = max(fsspec.filesystem("s3").glob(f"{url}/epoch=*.ckpt"), default=None)
batches: Any = torch.utils.data.DataLoader(torch.eye(4), 2)  # type: ignore[arg-type]
trainer.fit(
    Module(), batches, ckpt_path="last" if choice == "last" else newest and f"s3://{newest}"
)
