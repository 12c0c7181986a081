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
from safe_support import flip_a_bit, killed_at, names, watching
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


def job(folder, epochs=4, protected=True, **options):
    options = {"monitor": "score", "save_top_k": 2, "save_last": True, **options}
    keeper = ModelCheckpoint(folder, "{epoch}", **options)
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


def test_what_it_cannot_protect_is_refused(tmp_path):
    with pytest.raises(safe.CheckpointError, match="AsyncCheckpointIO"):
        safe.protect(lightning.Trainer(plugins=[AsyncCheckpointIO()], **QUIET))


@pytest.mark.parametrize("start", ["~", "file://{home}"])
def test_a_path_is_read_as_lightning_reads_it(tmp_path, monkeypatch, start):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    trainer, path = job("run", epochs=1).trainer, start.format(home=tmp_path / "home") + "/a.ckpt"
    trainer.save_checkpoint(path)
    assert (names(tmp_path), names(tmp_path / "home")) == (["home", "run"], ["a.ckpt"])
    assert "state_dict" in trainer.strategy.load_checkpoint(path)
    flip_a_bit(tmp_path / "home/a.ckpt")
    with pytest.raises(safe.CheckpointError, match="changed"):
        trainer.strategy.load_checkpoint(path)


@pytest.mark.parametrize("size", [1, 1 << 18, 700_001])
def test_a_file_is_written_once_from_start_to_end(tmp_path, size):
    def look(event, args):
        if event == "open" and args[2] & os.O_ACCMODE and not str(args[0]).endswith(".lock"):
            modes.append(args[1])

    modes, saved = [], {"weights": torch.rand(size)}
    with watching(look):
        safe.protect(lightning.Trainer(**QUIET)).strategy.save_checkpoint(saved, tmp_path / "a")
    assert (modes, safe.verify(tmp_path / "a")) == (["x"], [])
    assert torch.load(tmp_path / "a")["weights"].equal(saved["weights"])


def test_a_link_to_the_last_checkpoint_never_goes_or_dangles(tmp_path):
    leads_somewhere = []
    with watching(lambda *_: leads_somewhere.append((tmp_path / "last.ckpt").exists())):
        job(tmp_path, monitor=None, save_top_k=1, save_last="link")
    assert leads_somewhere == sorted(leads_somewhere)
    assert names(tmp_path) == ["epoch=3.ckpt", "last.ckpt"]
    assert os.readlink(tmp_path / "last.ckpt") == "epoch=3.ckpt"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"monitor": None, "save_top_k": 1, "save_last": "link"}])
def test_after_a_kill_anywhere_a_restart_ends_with_the_same_weights(tmp_path, options):
    unbroken, first_epochs = job(tmp_path / "unbroken", 2, protected=False), []
    for point in itertools.count():
        folder = tmp_path / str(point)
        if not killed_at(point, folder, partial(job, folder, 2, **options)):
            break
        restarted = job(folder, 2, **options)
        assert restarted.layer.weight.equal(unbroken.layer.weight), point
        first_epochs.append([*restarted.epochs, 2][0])
    assert first_epochs == sorted(first_epochs)
    assert set(first_epochs) == {0, 1, 2}
