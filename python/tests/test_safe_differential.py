"""Each framework, stock and protected: without a fault, only the manifest tells them apart."""

import hashlib
import json
import os
import shutil
import tempfile
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import lightning
import pytest
import torch
import torch.distributed.checkpoint as stock_dcp
import transformers
from huggingface_hub.utils import filter_repo_objects
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import ModelCheckpoint
from test_safe_dcp import state
from test_safe_lightning import QUIET, Model
from test_safe_trainer import BEST_IS_FIRST, DATA, SIZES, Steps
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from savecheck import safe
from savecheck.safe import dcp

MANIFEST = "savecheck-manifest.json"
pytestmark = pytest.mark.filterwarnings("ignore")


def depths(quick, slow):
    return pytest.mark.parametrize("examples", [quick, pytest.param(slow, marks=pytest.mark.slow)])


def compare(run, cases, examples, *always):
    """`run(case, protected)` works in an empty folder, and returns what its callbacks saw."""

    @settings(max_examples=examples, deadline=None, derandomize=True, database=None)
    @given(cases)
    def check(case):
        ends = []
        for protected in (False, True):
            # Under one name, since a checkpoint can hold its own path.
            shutil.rmtree(folder := Path(base, "work"), ignore_errors=True)
            folder.mkdir()
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(folder)
                ends.append((run(case, protected), snapshot(Path())))
                for manifest in Path().rglob(MANIFEST):
                    assert safe.verify(manifest.parent) == []
        assert ends[0] == ends[1]

    for case in always:
        check = example(case)(check)
    with tempfile.TemporaryDirectory() as base:
        check()


def snapshot(folder):
    paths = (path for path in folder.rglob("*") if path.name != MANIFEST)
    return {path.as_posix(): (path.lstat().st_mode, contents(path)) for path in paths}


def contents(path):
    if path.is_symlink():
        return os.readlink(path)
    if path.is_dir():
        return None
    if path.name == "trainer_state.json":  # Its log has the times that steps took.
        return {**json.loads(path.read_text()), "log_history": None}
    if path.name == ".metadata":
        metadata = stock_dcp.FileSystemReader(path.parent).read_metadata()
        return metadata.state_dict_metadata, metadata.storage_data
    if path.suffix == ".ckpt":
        return repr(torch.load(path, weights_only=False))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def newest(args, state):
    return Path(args.output_dir, f"checkpoint-{state.global_step}")


class WritesAround(Trainer):
    """As TRL's asynchronous trainers do before the save, and its GRPO trainer after."""

    def _save_checkpoint(self, model, trial):
        folder = newest(self.args, self.state)
        (folder / "rollouts").mkdir(parents=True, exist_ok=True)
        (folder / "rollouts/before").write_text("mine")
        super()._save_checkpoint(model, trial)
        (folder / "after").write_text(str(self.args.save_total_limit))
        if not (folder / "link").is_symlink():
            (folder / "link").symlink_to("after")


class SavesItsOwnWay(Trainer):
    def save_model(self, output_dir=None, _internal_call=False):
        output_dir = output_dir or self.args.output_dir
        self.model.save_pretrained(output_dir, max_shard_size="4KB")
        Path(f"{output_dir}.note").write_text("beside it")


class SkipsSome(Trainer):
    def _save_checkpoint(self, model, trial):
        if self.state.global_step != 2:
            super()._save_checkpoint(model, trial)


ACTIONS = {
    "adds": lambda folder: (folder / "average").write_text(folder.name),
    "removes": lambda folder: (folder / "generation_config.json").unlink(missing_ok=True),
    "rewrites": lambda folder: (folder / "config.json").write_text(
        (folder / "config.json").read_text() + " "
    ),
    "copies": lambda folder: shutil.copytree(folder, f"copy-{len(os.listdir())}", symlinks=True),
    "moves": lambda folder: shutil.move(folder, f"moved-{len(os.listdir())}"),
}
WRITING = {"adds", "removes", "rewrites"}


class Observer(TrainerCallback):
    def __init__(self, action, seen):
        self.action, self.seen = action, seen

    def on_save(self, args, state, control, **_):
        found = snapshot(Path())
        if self.action in WRITING:  # The one difference: the checkpoint before is set aside.
            found = {path: each for path, each in found.items() if "/_savecheck" not in path}
        self.seen.append((args.save_total_limit, state.best_model_checkpoint, found))
        if self.action and newest(args, state).is_dir():
            ACTIONS[self.action](newest(args, state))

    def on_push_begin(self, args, state, control, **_):
        self.seen.append(("push", args.save_total_limit))


class Hub:
    """Notes what each upload would send."""

    def __init__(self, seen):
        self.seen = seen

    def create_repo(self, name, **_):
        return mock.Mock(repo_id=name)

    def upload_folder(self, folder_path, ignore_patterns=(), **_):
        files = (file for file in Path(folder_path).rglob("*") if file.name != MANIFEST)
        sent = (file.relative_to(folder_path).as_posix() for file in files if file.is_file())
        self.seen.append(sorted(filter_repo_objects(sent, ignore_patterns=[*ignore_patterns])))
        done = Future()
        done.set_result(None)
        return done


def trainer_of(case, callbacks):
    transformers.set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0))
    options = {
        **{"output_dir": "run", "max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 16},
        **{"use_cpu": True, "disable_tqdm": True, "report_to": "none"},
        **case["options"],
        **case["schedule"],
    }
    if case["kind"] != "SFTTrainer":
        data = {"train_dataset": DATA, "eval_dataset": DATA[:2]}
        return case["kind"](model, TrainingArguments(**options), callbacks=callbacks, **data)
    import datasets
    import tokenizers
    import trl

    words = tokenizers.models.WordLevel({str(word): word for word in range(32)}, unk_token="0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token="0", pad_token="0"
    )
    data = datasets.Dataset.from_list([{"input_ids": row["input_ids"].tolist()} for row in DATA])
    args = trl.SFTConfig(**options, bf16=False, max_length=8)
    return trl.SFTTrainer(
        model, args, None, data, data, processing_class=tokenizer, callbacks=callbacks
    )


def run_trainer(case, protected):
    seen = []
    with mock.patch("transformers.trainer.hf_api", lambda: Hub(seen)):
        for again in (None, case["again"])[: 1 + bool(case["again"])]:
            stop = Steps(last=2 if case["again"] and not again else None)
            trainer = trainer_of(case, [stop, Observer(case["action"], seen)])
            trainer.create_model_card = lambda **_: None  # It has the times that steps took.
            if protected:
                safe.protect(trainer)
            last = transformers.trainer_utils.get_last_checkpoint("run")
            trainer.train(resume_from_checkpoint=last if again == "resumes" else None)
            trainer.save_model(case["final"])
            seen.append(stop.seen)
    return seen


def trainer_cases(kinds):
    pushing = st.sampled_from(["every_save", "all_checkpoints"])
    options = {
        "save_total_limit": st.sampled_from([1, 2]),
        "save_only_model": st.booleans(),
        "push_to_hub": st.booleans(),
        "hub_strategy": pushing,
    }
    schedules = [{}, {"save_steps": 1}, {"save_strategy": "epoch"}, BEST_IS_FIRST]
    cases = {
        "kind": st.sampled_from(kinds),
        "options": st.fixed_dictionaries({}, optional=options),
        "schedule": st.sampled_from(schedules),
        "action": st.sampled_from([None, *ACTIONS]),
        "again": st.sampled_from([None, "resumes", "starts over"]),
        "final": st.sampled_from([None, "run/final", "elsewhere"]),
    }
    return st.fixed_dictionaries(cases).filter(
        lambda case: case["action"] != "moves" or case["schedule"] != BEST_IS_FIRST
    )


def trainer_case(kind, action, **options):
    fixed = {"schedule": {}, "again": "starts over", "final": None}
    return {"kind": kind, "action": action, "options": {"save_total_limit": 1, **options}, **fixed}


@depths(3, 25)
def test_the_hugging_face_trainer(examples):
    cases = trainer_cases([Trainer, WritesAround, SavesItsOwnWay, SkipsSome])
    always = [
        trainer_case(WritesAround, "copies", push_to_hub=True),
        trainer_case(Trainer, "moves"),
    ]
    compare(run_trainer, cases, examples, *always)


@depths(1, 5)
def test_the_sft_trainer_of_trl(examples):
    compare(
        run_trainer, trainer_cases(["SFTTrainer"]), examples, trainer_case("SFTTrainer", "adds")
    )


class Watching(lightning.Callback):
    def __init__(self, seen):
        self.seen = seen

    def on_train_epoch_start(self, trainer, module):
        self.seen.append((trainer.checkpoint_callback.best_model_path, snapshot(Path())))


class Archiving(ModelCheckpoint):
    def _save_checkpoint(self, trainer, filepath):
        super()._save_checkpoint(trainer, filepath)
        shutil.copy(filepath, f"archived-{trainer.global_step}.ckpt")


def run_lightning(case, protected):
    seen = []
    for epochs in case["epochs"]:
        keeper = case["kind"]("run", **case["options"], **case["ranking"])
        callbacks = [keeper, Watching(seen)]
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=epochs, callbacks=callbacks, **QUIET
        )
        if protected:
            safe.protect(trainer)
        can_resume = not keeper.save_weights_only
        data = torch.utils.data.DataLoader(torch.ones(2, 64), 2)
        trainer.fit(model := Model(), data, ckpt_path="last" if can_resume else None)
        trainer.save_checkpoint("run/final.ckpt")
        seen.append(model.epochs)
    return seen


@depths(5, 30)
def test_lightning(examples):
    options = {
        "filename": st.sampled_from(["{epoch}", "same", "{epoch}/model"]),
        "save_weights_only": st.booleans(),
        "enable_version_counter": st.booleans(),
        "every_n_epochs": st.just(2),
    }
    rankings = [{"save_top_k": k} for k in (1, 0, -1)]
    rankings += [{"monitor": "score", "save_top_k": k} for k in (1, 2)]
    last = {"save_last": st.sampled_from(["link", True, None])}
    cases = {
        "kind": st.sampled_from([ModelCheckpoint, Archiving]),
        "options": st.fixed_dictionaries(last, optional=options),
        "ranking": st.sampled_from(rankings),
        "epochs": st.sampled_from([[4], [2, 4]]),
    }
    relinks = {"options": {"save_last": "link"}, "ranking": rankings[0], "epochs": [2, 4]}
    compare(run_lightning, st.fixed_dictionaries(cases), examples, {"kind": Archiving, **relinks})


class Subclassed(stock_dcp.FileSystemWriter):
    def prepare_local_plan(self, plan):
        return super().prepare_local_plan(plan)


def run_dcp(case, protected):
    module, seen = dcp if protected else stock_dcp, []
    for value, save in enumerate(case["saves"]):
        folder = Path("run", save["name"])
        if save["adds"]:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "config").write_text(str(value))
        where = {"checkpoint_id": folder}
        if case["writer"]:
            where = {"storage_writer": case["writer"](folder, **case["options"])}
        if save["is_async"]:
            module.async_save(state(value), **where).result()
        else:
            module.save(state(value), **where)
        module.load(found := state(-1), checkpoint_id=folder)
        seen.append((repr(found), snapshot(Path())))
    return seen


@depths(10, 60)
def test_torch_distributed_checkpoint(examples):
    save = {"name": st.sampled_from("ab"), "adds": st.booleans(), "is_async": st.booleans()}
    options = {"thread_count": st.just(2), "single_file_per_rank": st.booleans()}
    cases = {
        "writer": st.sampled_from([None, stock_dcp.FileSystemWriter, Subclassed]),
        "options": st.fixed_dictionaries({}, optional=options),
        "saves": st.lists(st.fixed_dictionaries(save), min_size=1, max_size=3),
    }
    compare(run_dcp, st.fixed_dictionaries(cases), examples)
