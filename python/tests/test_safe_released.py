"""What earlier releases stored still loads. The samples never change."""

import os
import shutil
from pathlib import Path

import lightning
import pytest
import torch
from safe_support import names, put, read
from transformers import Trainer, TrainingArguments

from savecheck import safe
from savecheck.safe import dcp

SAMPLES = Path(__file__).parents[2] / "safe/samples"
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(SAMPLES / "adapters-format-1", tmp_path / "stored")


def test_a_store_on_a_bucket(tmp_path):
    store = safe.Store(shutil.copytree(SAMPLES / "bucket-format-1", tmp_path / "copy"), keep=1)
    assert (store.load(read), store.load_best(read)) == ("step 2", "step 1")
    put(store, 3)
    assert [(each.step, each.pinned) for each in store.checkpoints()] == [(3, False), (1, True)]


@pytest.mark.parametrize(("name", "value"), [("dcp-new", 1), ("dcp-replaced", 2)])
def test_a_distributed_checkpoint(stored, name, value):
    state = {"weights": torch.zeros(4)}
    dcp.load(state, checkpoint_id=stored / name)
    assert (state["weights"].tolist(), safe.verify(stored / name)) == ([value] * 4, [])
    cut = shutil.copytree(stored / name, stored / "cut") / ".metadata"
    for size in reversed(range(cut.read_bytes().index(b'.{\n  "format"') + 2, cut.stat().st_size)):
        os.truncate(cut, size)
        assert [damage.name for damage in safe.verify(cut.parent)] == [".metadata"]
    dcp.save(state, checkpoint_id=stored / name)
    assert names(stored / name) == [".metadata", "__0_0.distcp"]


def test_a_lightning_file(stored):
    strategy = safe.protect(lightning.Trainer(logger=False, accelerator="cpu")).strategy
    assert strategy.load_checkpoint(stored / "lightning.ckpt")["weights"].tolist() == [1] * 4
    assert safe.verify(stored / "lightning.ckpt") == []


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = torch.nn.Parameter(torch.ones(2)), 0

    def forward(self, x):
        self.calls += 1
        return {"loss": (self.weight * x).sum()}


def test_a_trainers_run_that_died_while_it_saved_a_step_again(stored):
    run, model = stored / "trainer", Net()
    args = TrainingArguments(str(run), max_steps=3, use_cpu=True, disable_tqdm=True)
    safe.protect(Trainer(model, args, train_dataset=[{"x": torch.ones(2)}] * 32)).train(True)
    assert (model.calls, names(run)) == (1, ["checkpoint-2", "checkpoint-3"])
    assert safe.verify(run / "checkpoint-2") == []
