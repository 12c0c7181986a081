"""The adapter for the Hugging Face `Trainer`.

It wraps methods on the instance, so it goes around whatever a subclass does in them.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any

import transformers

from . import _trainer_folder as folders
from ._disk import local_path, names_in, refuse_to_save_on_windows, sync
from ._errors import CheckpointError
from ._full_disk import reporting_full_disk
from ._lookup import is_file
from ._team import torch_team
from ._trainer_model import replacing_model
from ._trainer_resume import check_best, choose
from ._trainer_saves import Rotation, Saves

# Earlier ones write a checkpoint under another name.
_OLDEST = (4, 39)
_NEEDED = ("_save_checkpoint", "_get_output_dir", "_push_from_checkpoint", "_load_best_model")

Method = Callable[..., Any]


@dataclass
class _Save:
    """A checkpoint that is being written, and what must wait until it is on the disk."""

    folder: Path
    #: Where `save_model` has written meanwhile.
    models: list[Path] = field(default_factory=list)
    rotation: Rotation = field(default_factory=Rotation)
    postponed: list[Callable[[], object]] = field(default_factory=list)


#: By the folder of the run.
_under_way: dict[Path, _Save] = {}


def protect_transformers(trainer: Any) -> None:
    args = trainer.args
    local_path(args.output_dir)
    _refuse_unknown_version(trainer)
    if args.save_on_each_node:
        raise CheckpointError("protect needs one output_dir for all nodes, not save_on_each_node")
    if args.world_size > torch_team().count:
        raise CheckpointError("protect needs the trainer's processes to use torch.distributed")
    if hasattr(trainer.train, "savecheck_guard"):
        return
    guard = _Guard(trainer)
    for owner, name, wrapper in [
        (trainer, "train", guard.train),
        (trainer, "_maybe_log_save_evaluate", guard.log_save_evaluate),
        (trainer, "_save_checkpoint", guard.save_checkpoint),
        (trainer, "_rotate_checkpoints", guard.rotate),
        (trainer, "_push_from_checkpoint", guard.push),
        (trainer, "push_to_hub", guard.push),
        (trainer, "save_model", guard.save_model),
        (trainer, "_save", guard.write_model),
        (trainer, "_load_best_model", guard.load_best_model),
        (trainer.callback_handler, "on_save", guard.on_save),
    ]:
        if stock := getattr(owner, name, None):
            setattr(owner, name, wraps(stock)(partial(wrapper, stock)))
    vars(trainer.train)["savecheck_guard"] = guard
    for module in (sys.modules.get(each.__module__) for each in type(trainer).__mro__):
        _hold_rotation_in(module)
    _hold_rotation_in(transformers.trainer_utils)


def _refuse_unknown_version(trainer: Any) -> None:
    version = transformers.__version__
    if tuple(map(int, re.findall("[0-9]+", version)[:2])) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise CheckpointError(f"protect needs transformers {oldest} or later, not {version}")
    rotates = hasattr(trainer, "_rotate_checkpoints") or hasattr(
        sys.modules["transformers.trainer"], "rotate_checkpoints"
    )
    if not (rotates and all(hasattr(trainer, name) for name in _NEEDED)):
        raise CheckpointError(f"protect does not know how transformers {version} saves")


def _hold_rotation_in(module: Any) -> None:
    """From transformers 5.2 on, a function prunes. It is as it was for any other trainer."""
    stock: Any = getattr(module, "rotate_checkpoints", None)
    is_stock = getattr(stock, "__module__", "") == "transformers.trainer_utils"
    if not is_stock or hasattr(stock, "savecheck_guard"):
        return

    @wraps(stock)
    def held(*args: Any, **options: Any) -> None:
        given = inspect.signature(stock).bind(*args, **options).arguments
        save = _under_way.get(Path(given["output_dir"]).absolute())
        if save is None or given.get("checkpoint_prefix", "checkpoint") != "checkpoint":
            stock(*args, **options)
        else:
            save.rotation = Rotation(*map(given.get, ("save_total_limit", "best_model_checkpoint")))

    vars(held)["savecheck_guard"] = True
    module.rotate_checkpoints = held


def _refuse_if_elsewhere(save: _Save) -> None:
    if not folders.has_manifest(save.folder):
        raise CheckpointError(
            f"protect guards {save.folder}, but this trainer has saved to {save.models[0]}"
        )


class _Guard:
    """Each public method is given the one that it stands in for."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._saves = trainer, Saves()
        self._save: _Save | None = None
        #: The last checkpoint, until the callbacks have been told of it.
        self._announced: Path | None = None
        self._callbacks_follow = False
        #: While a model is written elsewhere than it will be, what must wait for it.
        self._after_model: list[Callable[[], object]] | None = None

    def train(self, stock: Method, *args: Any, **options: Any) -> Any:
        refuse_to_save_on_windows()
        settings = self._trainer.args
        run = local_path(settings.output_dir)
        asked = args[0] if args else options.pop("resume_from_checkpoint", None)
        chosen = choose(run, asked, self._saves.known_damaged, only_model=settings.save_only_model)
        torch_team().lead(lambda: folders.clear_unfinished(run))
        if args:
            return stock(chosen, *args[1:], **options)
        return stock(resume_from_checkpoint=chosen, **options) if asked else stock(**options)

    def log_save_evaluate(self, stock: Method, *args: Any, **options: Any) -> Any:
        """No `on_save` follows a save that is made elsewhere, such as that on SIGTERM."""
        self._callbacks_follow = True
        try:
            return self.on_save(stock, *args, **options)
        finally:
            self._callbacks_follow = False

    def save_checkpoint(self, stock: Method, *args: Any, **options: Any) -> Any:
        if self._save:
            return stock(*args, **options)
        trial = args[1] if len(args) > 1 else options.get("trial")
        run = local_path(self._trainer._get_output_dir(trial=trial))
        save = _Save(run / f"checkpoint-{self._trainer.state.global_step}")
        with self._saves.writing(save.folder, before_callbacks=self._callbacks_follow):
            self._save = _under_way[run] = save
            try:
                result = stock(*args, **options)
            finally:
                self._save = None
                del _under_way[run]
        if save.models and save.folder not in save.models:
            torch_team().lead(lambda: _refuse_if_elsewhere(save))
        self._announced = save.folder
        for call in save.postponed:
            call()
        torch_team().lead(lambda: self._saves.rotate(save.folder, save.rotation))
        return result

    def rotate(self, stock: Method, *args: Any, **options: Any) -> None:
        trainer = self._trainer
        rules = ("_rotate_checkpoints", "_sorted_checkpoints")
        is_stock = all(
            getattr(type(trainer), name, None) is getattr(transformers.Trainer, name, 0)
            for name in rules
        )
        if self._save is None:
            stock(*args, **options)
        elif is_stock:
            best = trainer.state.best_model_checkpoint
            self._save.rotation = Rotation(trainer.args.save_total_limit, best)
        else:
            self._save.postponed.append(partial(stock, *args, **options))

    def push(self, stock: Method, *args: Any, **options: Any) -> Any:
        """An upload begins once the files are where it will look for them."""
        waiting = self._save.postponed if self._save else self._after_model
        if waiting is None:
            return stock(*args, **options)
        waiting.append(partial(stock, *args, **options))
        return None

    def on_save(self, stock: Method, *args: Any, **options: Any) -> Any:
        result = stock(*args, **options)
        folder, self._announced = self._announced, None
        if folder:
            self._saves.after_callbacks(folder)
        return result

    def save_model(self, stock: Method, output_dir: Any = None, *args: Any, **options: Any) -> Any:
        settings = self._trainer.args
        folder = local_path(settings.output_dir if output_dir is None else output_dir)
        if self._save:
            result = stock(output_dir, *args, **options)
            self._save.models.append(folder)
            if folder == self._save.folder and torch_team().rank == 0:
                with reporting_full_disk(folder.parent):
                    folders.sign(folder)
            return result
        if settings.world_size == 1:
            return self.write_model(stock, output_dir, *args, **options)
        # Several ranks may share the folder. Then only `_save`, which one of them runs, is moved.
        result = stock(output_dir, *args, **options)
        if settings.should_save and folder.is_dir():
            for path in (*filter(is_file, (folder / name for name in names_in(folder))), folder):
                sync(path)
        return result

    def write_model(self, stock: Method, output_dir: Any = None, *args: Any, **options: Any) -> Any:
        settings = self._trainer.args
        if self._save or self._after_model is not None or not settings.should_save:
            return stock(output_dir, *args, **options)
        refuse_to_save_on_windows()
        folder = local_path(settings.output_dir if output_dir is None else output_dir)
        self._trainer._finish_current_push()  # It would list the temporary files.
        with self._postponing(), replacing_model(folder) as temp:
            return stock(temp if isinstance(output_dir, Path) else str(temp), *args, **options)

    @contextmanager
    def _postponing(self) -> Iterator[None]:
        waiting = self._after_model = []
        try:
            yield
        finally:
            self._after_model = None
        for call in waiting:
            call()

    def load_best_model(self, stock: Method, *args: Any, **options: Any) -> Any:
        check_best(local_path(self._trainer.state.best_model_checkpoint))
        return stock(*args, **options)
