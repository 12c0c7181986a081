"""`safe.protect` on the Hugging Face `Trainer`."""

import itertools
import os
import socket
from functools import partial

import pytest
import torch
from safe_support import flip_a_bit, in_forks, killed_at, names
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from savecheck import safe

torch.set_num_threads(1)
SIZES = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_head": 1, "n_layer": 1}
TOKENS = torch.randint(32, (32, 8), generator=torch.Generator().manual_seed(0))
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]
PASSING_OVER = safe.DamagedCheckpointWarning


class Steps(TrainerCallback):
    """Notes the steps that it sees, and stops after one of them."""

    def __init__(self, last=None):
        self.seen, self.last = [], last

    def on_step_end(self, args, state, control, **_):
        self.seen.append(state.global_step)
        control.should_training_stop |= state.global_step == self.last

    def on_evaluate(self, args, state, control, metrics, **_):
        metrics["eval_earliness"] = -state.global_step


def trainer_in(folder, *callbacks, protected=True, **options):
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0))
    options = {"max_steps": 6, "save_steps": 2, "save_total_limit": 2, **options}
    args = TrainingArguments(
        str(folder), per_device_train_batch_size=2, disable_tqdm=True, use_cpu=True, **options
    )
    trainer = Trainer(
        model, args, train_dataset=DATA, eval_dataset=DATA[:2], callbacks=[*callbacks]
    )
    return safe.protect(trainer) if protected else trainer


def job(folder, *callbacks, **options):
    """As the usual script, it looks for a checkpoint before it makes its trainer."""
    last = get_last_checkpoint(folder) if folder.exists() else None
    trainer = trainer_in(folder, *callbacks, **options)
    trainer.train(resume_from_checkpoint=last)
    return weights(trainer.model)


def weights(model):
    return torch.cat([each.flatten() for each in model.parameters()]).tolist()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return job(tmp_path_factory.mktemp("unbroken"), protected=False)


def test_a_run_that_began_unprotected_carries_on_in_the_trainers_own_names(tmp_path, unbroken):
    job(tmp_path, Steps(last=4), protected=False)
    (tmp_path / "checkpoint-4/optimizer.pt").unlink()
    trainer = safe.protect(trainer_in(tmp_path, steps := Steps()))
    with pytest.warns(PASSING_OVER, match="checkpoint-4/the optimizer's state: missing"):
        trainer.train(resume_from_checkpoint=True)
    trainer.save_model(str(tmp_path / "final"))
    assert (steps.seen, trainer.args.save_total_limit) == ([3, 4, 5, 6], 2)
    assert names(tmp_path) == ["checkpoint-4", "checkpoint-6", "final"]
    assert safe.verify(tmp_path / "checkpoint-6") == []
    for folder in ("checkpoint-6", "final"):
        assert weights(GPT2LMHeadModel.from_pretrained(tmp_path / folder)) == unbroken
    saved_args = torch.load(tmp_path / "checkpoint-6/training_args.bin", weights_only=False)
    assert saved_args.save_total_limit == 2


def test_damage_sends_a_resume_back_but_never_to_the_start(tmp_path, unbroken):
    job(tmp_path, Steps(last=4))
    flip_a_bit(tmp_path / "checkpoint-4/model.safetensors")
    with pytest.warns(PASSING_OVER, match="checkpoint-4/model.safetensors: changed"):
        assert job(tmp_path) == unbroken
    (tmp_path / "checkpoint-4/rng_state.pth").unlink()
    with pytest.raises(safe.AllDamagedError, match=r"rng_state\.pth: missing"):
        trainer_in(tmp_path).train(str(tmp_path / "checkpoint-4"))
    (tmp_path / "checkpoint-6/scheduler.pt").unlink()
    with pytest.raises(safe.AllDamagedError):
        job(tmp_path)
    assert names(tmp_path) == ["checkpoint-4", "checkpoint-6"]


BEST_IS_FIRST = {
    "eval_strategy": "steps",
    "eval_steps": 2,
    "load_best_model_at_end": True,
    "metric_for_best_model": "earliness",
}


@pytest.mark.parametrize("limit", [1, 2])
def test_the_best_model_is_kept_and_loaded_as_without_it(tmp_path, limit):
    ends = []
    for protected in (False, True):
        folder, options = tmp_path / str(protected), {"save_total_limit": limit, **BEST_IS_FIRST}
        ends.append((job(folder, Steps(), protected=protected, **options), names(folder)))
    assert ends[0] == ends[1]
    assert ends[1][1][0] == "checkpoint-2"


def test_a_damaged_best_model_is_not_loaded(tmp_path):
    job(tmp_path, Steps(last=4), **BEST_IS_FIRST)
    flip_a_bit(tmp_path / "checkpoint-2/model.safetensors")
    with pytest.raises(safe.CheckpointError, match="the best checkpoint is damaged"):
        job(tmp_path, Steps(), **BEST_IS_FIRST)


def test_a_failed_save_of_the_same_step_leaves_the_earlier_one(tmp_path, unbroken):
    class Failing(TrainerCallback):
        def on_save(self, *_, **__):
            raise OSError("the disk has gone")

    job(tmp_path, Steps(last=2))
    with pytest.raises(OSError, match="gone"):
        trainer_in(tmp_path, Failing(), seed=1).train()
    steps = Steps()
    assert job(tmp_path, steps) == unbroken
    assert (steps.seen[0], names(tmp_path)) == (3, ["checkpoint-4", "checkpoint-6"])


def test_what_it_cannot_protect_is_refused(tmp_path):
    with pytest.raises(safe.CheckpointError, match="save_on_each_node"):
        trainer_in(tmp_path, save_on_each_node=True)
    with pytest.raises(TypeError, match="not a Linear"):
        safe.protect(torch.nn.Linear(1, 1))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::savecheck.safe.DamagedCheckpointWarning")
def test_after_a_kill_anywhere_a_restart_ends_with_the_same_weights(tmp_path, unbroken):
    first_steps = []
    for point in itertools.count():
        folder = tmp_path / str(point)
        if not killed_at(point, folder, partial(job, folder, save_total_limit=1)):
            break
        steps = Steps()
        assert job(folder, steps, save_total_limit=1) == unbroken, point
        first_steps.append([*steps.seen, 7][0])
    assert first_steps == sorted(first_steps)
    assert set(first_steps) == {1, 3, 5, 7}


def rank_of_two(rank, folder, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    job(folder, ddp_backend="gloo")
    if rank == 0:
        assert safe.verify(folder / "checkpoint-6") == []
        flip_a_bit(folder / "checkpoint-6/rng_state_1.pth")
    torch.distributed.barrier()
    job(folder, steps := Steps(), ddp_backend="gloo")
    assert steps.seen == [5, 6]


@pytest.mark.slow
def test_two_ranks_save_together_and_fall_back_together(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    assert in_forks(2, rank_of_two, tmp_path, port) == [0, 0]
    assert names(tmp_path) == ["checkpoint-4", "checkpoint-6"]
