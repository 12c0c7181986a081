"""`safe.protect` on the Hugging Face `Trainer`."""

import errno
import itertools
import os
import shutil
import socket
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from huggingface_hub.utils import filter_repo_objects
from safe_support import flip_a_bit, in_forks, killed_at, names, refusing, watching
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_jit_checkpoint import CheckpointManager
from transformers.trainer_utils import get_last_checkpoint

from savecheck import safe
from savecheck.safe import _swap, _transformers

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


def trainer_in(folder, *callbacks, protected=True, kind=Trainer, **options):
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0))
    options = {"max_steps": 6, "save_steps": 2, "save_total_limit": 2, **options}
    args = TrainingArguments(
        str(folder), per_device_train_batch_size=2, disable_tqdm=True, use_cpu=True, **options
    )
    trainer = kind(model, args, train_dataset=DATA, eval_dataset=DATA[:2], callbacks=[*callbacks])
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


class Failing(Trainer):
    def _save_rng_state(self, folder):
        raise OSError("the disk has gone")


@pytest.mark.parametrize(
    "links", [None, errno.EPERM, errno.ENOSYS], ids=["ext4", "exFAT", "bucket"]
)
def test_a_failed_save_of_the_same_step_leaves_the_earlier_one(
    tmp_path, monkeypatch, unbroken, links
):
    if links:
        monkeypatch.setattr(os, "link", refusing(links))
    job(tmp_path, Steps(last=2))
    with pytest.raises(OSError, match="gone"):
        trainer_in(tmp_path, kind=Failing, seed=1).train()
    steps = Steps()
    assert job(tmp_path, steps) == unbroken
    assert (steps.seen[0], names(tmp_path)) == (3, ["checkpoint-4", "checkpoint-6"])


class Averaging(TrainerCallback):
    """Adds a file to each checkpoint, or fails to at one step."""

    def __init__(self, failing_at=None):
        self.failing_at = failing_at

    def on_save(self, args, state, control, **_):
        if state.global_step == self.failing_at:
            raise OSError("the disk has gone")
        Path(args.output_dir, f"checkpoint-{state.global_step}/average").write_text("mine")


@pytest.mark.parametrize("limit", [1, 2])
def test_a_checkpoint_gives_way_until_its_callbacks_have_written_theirs(tmp_path, limit):
    with pytest.raises(OSError, match="gone"):
        job(tmp_path, Averaging(failing_at=4), save_total_limit=limit)
    with pytest.warns(PASSING_OVER, match="checkpoint-4: its callbacks did not finish"):
        job(tmp_path, Averaging(), steps := Steps(), save_total_limit=limit)
    assert (steps.seen[0], names(tmp_path)) == (3, ["checkpoint-4", "checkpoint-6"][-limit:])
    (tmp_path / "checkpoint-6/average").write_text("mind")
    assert [damage.name for damage in safe.verify(tmp_path / "checkpoint-6")] == ["average"]


def test_a_callback_that_only_stops_the_job_costs_no_checkpoint(tmp_path):
    class Requeue(TrainerCallback):
        def on_save(self, *_, **__):
            sys.exit()

    for step in (2, 4):
        with pytest.raises(SystemExit):
            job(tmp_path, Requeue(), steps := Steps(), save_total_limit=1)
        assert (steps.seen, names(tmp_path)) == ([step - 1, step], [f"checkpoint-{step}"])


def test_what_was_written_before_a_save_that_had_died_is_begun_again_stays(tmp_path):
    class Early(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 2:
                (tmp_path / "checkpoint-2").mkdir(exist_ok=True)
                (tmp_path / "checkpoint-2/rollouts").write_text("mine")

    with pytest.raises(OSError, match="gone"):
        job(tmp_path, kind=Failing)
    (tmp_path / "checkpoint-2/litter").touch()
    with pytest.warns(PASSING_OVER, match="starting afresh"):
        job(tmp_path, Early(), Steps(last=2))
    assert {"rollouts", "litter"} & set(names(tmp_path / "checkpoint-2")) == {"rollouts"}


@pytest.mark.parametrize("died_in", ["save_model", "_save_rng_state", "_save_checkpoint"])
def test_a_dead_saves_note_hides_its_folder_until_another_run_has_written_it(tmp_path, died_in):
    def die(*args, **options):
        getattr(Trainer, died_in)(*args, **options)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job(tmp_path / "run", kind=type("Dying", (Trainer,), {died_in: die}))
    for copy in (shutil.copy2, shutil.copy):  # The second loses the times.
        copied = shutil.copytree(tmp_path / "run", tmp_path / copy.__name__, copy_function=copy)
        with pytest.warns(PASSING_OVER, match="starting afresh"):
            job(copied, Steps(last=1))
    trainer_in(tmp_path / "run", Steps(last=2), protected=False).train()
    job(tmp_path / "run", steps := Steps())
    assert (steps.seen[0], names(tmp_path / "run")) == (3, ["checkpoint-4", "checkpoint-6"])


def test_a_damaged_checkpoint_takes_the_place_of_no_intact_one(tmp_path):
    job(tmp_path, save_steps=3)
    flip_a_bit(tmp_path / "checkpoint-6/optimizer.pt")
    os.utime(tmp_path / "checkpoint-6/optimizer.pt", (0, 0))
    with pytest.warns(PASSING_OVER):
        job(tmp_path, save_steps=3, max_steps=4)
    assert names(tmp_path) == ["checkpoint-3", "checkpoint-4", "checkpoint-6"]


def test_the_best_model_loads_without_the_optimizer_that_a_callback_removed(tmp_path):
    class Thrifty(TrainerCallback):
        def on_save(self, args, state, control, **_):
            (tmp_path / f"checkpoint-{state.global_step - 2}/optimizer.pt").unlink(missing_ok=True)

    found = job(tmp_path, Steps(), Thrifty(), **BEST_IS_FIRST)
    assert found == weights(GPT2LMHeadModel.from_pretrained(tmp_path / "checkpoint-2"))


def test_a_save_on_sigterm_is_intact_without_its_sentinel(tmp_path):
    trainer = trainer_in(tmp_path, Steps(last=2))
    trainer.train()
    CheckpointManager(trainer).execute_jit_checkpoint()
    assert (safe.verify(tmp_path / "checkpoint-2"), names(tmp_path)) == ([], ["checkpoint-2"])


def test_an_upload_at_any_moment_lists_only_files_that_stay(tmp_path):
    def look(*_):
        files = (file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*"))
        listed.update(filter_repo_objects(files, ignore_patterns=["_*", "checkpoint-*"]))

    listed = set()
    with watching(look):
        for _ in range(2):
            trainer_in(tmp_path, Averaging(), max_steps=4, save_total_limit=1).train()
    assert listed == set()


@pytest.mark.parametrize("can_exchange", [True, False])
def test_save_model_replaces_a_model_and_keeps_what_is_beside_it(
    tmp_path, monkeypatch, can_exchange
):
    def look(*_):
        seen.add((run / "model.safetensors").read_bytes())

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if not can_exchange:
        monkeypatch.setattr(_swap, "exchange", refusing(errno.EINVAL))
    run, seen = tmp_path / "run", set()
    trainer = trainer_in(run, Steps(last=2))
    trainer.save_model()
    old = weights(trainer.model)
    trainer.train()
    with monkeypatch.context() as patch, pytest.raises(safe.DiskFullError):
        patch.setattr(torch, "save", full)
        trainer.save_model()
    assert weights(GPT2LMHeadModel.from_pretrained(run)) == old
    (run / "model-00001-of-00002.safetensors").write_text("an old shard")
    with watching(look):
        trainer.save_model()
    assert weights(GPT2LMHeadModel.from_pretrained(run)) == weights(trainer.model) != old
    assert (len(seen), safe.verify(run / "checkpoint-2"), names(tmp_path)) == (2, [], ["run"])
    assert not list(run.glob("model-*"))


def test_a_version_or_a_subclass_that_saves_elsewhere_is_refused(tmp_path, monkeypatch):
    class Elsewhere(Trainer):
        def _save_checkpoint(self, *_):
            self.save_model(f"{tmp_path}/latest")

    with pytest.raises(safe.CheckpointError, match=r"has saved to .*latest"):
        job(tmp_path, kind=Elsewhere)
    monkeypatch.setattr(_transformers.transformers, "__version__", "4.38.2")
    with pytest.raises(safe.CheckpointError, match=r"4\.39 or later, not 4\.38\.2"):
        trainer_in(tmp_path)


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


def save_again(folder):
    trainer_in(folder, Averaging(), max_steps=4, save_total_limit=1).train()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::savecheck.safe.DamagedCheckpointWarning")
def test_after_a_kill_anywhere_in_a_second_run_a_whole_checkpoint_is_resumed(tmp_path):
    job(tmp_path / "first", Averaging(), Steps(last=2), max_steps=4)
    for point in itertools.count():
        folder = shutil.copytree(tmp_path / "first", tmp_path / str(point))
        if not killed_at(point, folder, partial(save_again, folder)):
            break
        job(folder, steps := Steps(), save_strategy="no")
        resumed = folder / f"checkpoint-{steps.seen[0] - 1}"
        assert (safe.verify(resumed), (resumed / "average").read_text()) == ([], "mine"), point


def rank_of_two(rank, folder, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    job(folder, ddp_backend="gloo")
    if rank == 0:
        assert safe.verify(folder / "checkpoint-6") == []
        flip_a_bit(folder / "checkpoint-6/rng_state_1.pth")
    torch.distributed.barrier()
    job(folder, steps := Steps(), Averaging(), ddp_backend="gloo")
    assert steps.seen == [5, 6]
    trainer = trainer_in(folder, ddp_backend="gloo")
    if rank == 0:  # Scripts do that, so it must need no other rank.
        trainer.save_model(f"{folder}/checkpoint-6/final")
        assert "model.safetensors" in names(folder / "checkpoint-6/final")
        assert "average" in (folder / "checkpoint-6/savecheck-manifest.json").read_text()
    torch.distributed.barrier()


@pytest.mark.slow
def test_two_ranks_save_together_and_fall_back_together(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    assert in_forks(2, rank_of_two, tmp_path, port) == [0, 0]
    assert names(tmp_path) == ["checkpoint-4", "checkpoint-6"]
