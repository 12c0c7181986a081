"""`safe.protect` on Lightning's `Trainer`."""

import itertools
import os
import zipfile
from functools import partial

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import AsyncCheckpointIO
from safe_support import flip_a_bit, killed_at, names
from torch.utils.data import DataLoader

from savecheck import safe

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
SCORES = [3.0, 1.0, 2.0, 4.0]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.epochs = torch.nn.Linear(64, 64), []

    def training_step(self, batch):
        self.epochs.append(self.current_epoch)
        self.log("score", SCORES[self.current_epoch])
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def job(folder, epochs=4, protected=True):
    keeper = ModelCheckpoint(folder, "{epoch}", monitor="score", save_top_k=2, save_last=True)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=[keeper], **QUIET)
    if protected:
        safe.protect(trainer)
    trainer.fit(model := Model(), DataLoader(torch.ones(2, 64), 2), ckpt_path="last")
    return model


def test_a_run_that_began_unprotected_keeps_the_same_files_and_weights(tmp_path):
    stock, folder = job(tmp_path / "stock", protected=False), tmp_path / "protected"
    job(folder, epochs=2, protected=False)
    resumed = job(folder)
    assert resumed.epochs == [2, 3]
    assert resumed.layer.weight.equal(stock.layer.weight)
    assert (
        names(folder) == names(tmp_path / "stock") == ["epoch=1.ckpt", "epoch=2.ckpt", "last.ckpt"]
    )
    files = [tmp_path / "stock/epoch=2.ckpt", folder / "epoch=2.ckpt"]
    assert torch.equal(*(Model.load_from_checkpoint(file).layer.weight for file in files))
    assert torch.load(files[1], mmap=True)["epoch"] == 2
    assert zipfile.ZipFile(files[1]).comment.endswith(b"savecheck-manifest")
    assert safe.verify(files[1]) == []


@pytest.mark.parametrize("began_protected", [True, False])
def test_a_damaged_file_is_refused(tmp_path, began_protected):
    job(tmp_path, epochs=1, protected=began_protected)
    flip_a_bit(tmp_path / "last.ckpt")
    with pytest.raises(safe.CheckpointError, match=r"last\.ckpt: changed"):
        job(tmp_path)
    os.truncate(tmp_path / "last.ckpt", 5000)
    with pytest.raises(safe.CheckpointError, match=r"last\.ckpt: short"):
        job(tmp_path)


def test_what_it_cannot_protect_is_refused_or_warned_of(tmp_path):
    with pytest.raises(safe.CheckpointError, match="AsyncCheckpointIO"):
        safe.protect(lightning.Trainer(plugins=[AsyncCheckpointIO()], **QUIET))
    with pytest.warns(match='save_last="link"') as caught:
        safe.protect(lightning.Trainer(callbacks=[ModelCheckpoint(save_last="link")], **QUIET))
    assert caught[-1].filename == __file__


@pytest.mark.slow
def test_after_a_kill_anywhere_a_restart_ends_with_the_same_weights(tmp_path):
    unbroken, first_epochs = job(tmp_path / "unbroken", 2, protected=False), []
    for point in itertools.count():
        folder = tmp_path / str(point)
        if not killed_at(point, folder, partial(job, folder, 2)):
            break
        restarted = job(folder, 2)
        assert restarted.layer.weight.equal(unbroken.layer.weight), point
        first_epochs.append([*restarted.epochs, 2][0])
    assert first_epochs == sorted(first_epochs)
    assert set(first_epochs) == {0, 1, 2}
