"""The adapter for the Hugging Face `Trainer`: a callback, and wrappers of two public methods."""

from __future__ import annotations

import warnings
from functools import partial, wraps
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from . import _trainer_folder as folders
from ._disk import local_path, names_in, refuse_to_save_on_windows, sync, sync_path_to
from ._errors import AllDamagedError, CheckpointError, DamagedCheckpointWarning, log
from ._full_disk import reporting_full_disk
from ._lookup import is_dir, is_file, is_symlink
from ._seal import seal_together
from ._team import Team, torch_team
from ._verify import verify_share


def protect_transformers(trainer: Any) -> None:
    args = trainer.args
    local_path(args.output_dir)
    if args.save_on_each_node:
        raise CheckpointError("protect needs one output_dir for all nodes, not save_on_each_node")
    if args.world_size > torch_team().count:
        raise CheckpointError("protect needs the trainer's processes to use torch.distributed")
    if hasattr(trainer.train, "savecheck_guard"):
        return
    guard, train, save_model = _Guard(trainer), trainer.train, trainer.save_model

    @wraps(train)
    def guarded_train(resume_from_checkpoint: Any = None, *more: Any, **options: Any) -> Any:
        refuse_to_save_on_windows()
        # A callback of the user's may add files to a checkpoint, so this one comes last.
        trainer.remove_callback(_Guard)
        trainer.add_callback(guard)
        try:
            return train(guard.choose(resume_from_checkpoint), *more, **options)
        finally:
            guard.abandon()

    @wraps(save_model)
    def guarded_save_model(output_dir: Any = None, _internal_call: bool = False) -> None:
        folder = local_path(args.output_dir if output_dir is None else output_dir)
        is_checkpoint = _internal_call and folders.step_of(folder) == trainer.state.global_step
        if is_checkpoint:
            guard.begin(folder)
        save_model(output_dir, _internal_call=_internal_call)
        if is_checkpoint:
            guard.suspend_rotation()
        elif args.should_save:
            _sync_files(folder)

    vars(guarded_train)["savecheck_guard"] = guard
    trainer.train, trainer.save_model = guarded_train, guarded_save_model


def _candidates(run: Path, asked: Any) -> tuple[list[Path], bool]:
    """The checkpoints to try in turn, and whether it is the newest that was asked for."""
    if not asked:
        return [], False
    found = folders.newest_first(run)
    if asked is True or (found and found[0].resolve() == local_path(asked).resolve()):
        return found, True
    return [local_path(asked)] if is_dir(local_path(asked)) else [], False


def _sync_files(folder: Path) -> None:
    files = [folder / name for name in names_in(folder) if is_file(folder / name)]
    for file in files:
        sync(file)
    if files:
        sync(folder)
        sync_path_to(folder)


class _Guard(TrainerCallback):
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._writing: Path | None = None
        self._limit: int | None = None
        #: The checkpoints that this process has saved, the oldest first.
        self._saved: list[Path] = []

    def choose(self, asked: Any) -> Any:
        """What to resume from. If the newest checkpoint is asked for, an older one may stand in."""
        run, team = local_path(self._trainer.args.output_dir), torch_team()
        team.lead(lambda: folders.recover(run))
        if len(set(team.each(lambda: bool(asked)))) > 1:
            raise CheckpointError("some ranks were told to resume, and others to start afresh")
        listed, may_fall_back = team.lead(lambda: _candidates(run, asked))
        if not listed:
            return asked  # The Trainer starts afresh, or has its own error.
        unfinished, damaged = [], []
        for folder in listed:
            if team.lead(partial(folders.is_unfinished, folder)):
                unfinished.append(f"{folder.name}: its save did not finish")
            elif damage := self._damage(folder, team):
                damaged += damage
            else:
                if details := "; ".join(unfinished + damaged):
                    message = f"resuming from {folder}, and passing over: {details}"
                    warnings.warn(message, DamagedCheckpointWarning, stacklevel=3)
                return str(folder)
        details = "; ".join(unfinished + damaged)
        if damaged or not may_fall_back:
            raise AllDamagedError(f"there is no intact checkpoint to resume from: {details}")
        warnings.warn(f"starting afresh: {details}", DamagedCheckpointWarning, stacklevel=3)
        return None

    def _damage(self, folder: Path, team: Team) -> list[str]:
        if team.lead(lambda: folders.has_manifest(folder)):
            shares = team.each(lambda: [str(damage) for damage in verify_share(folder, team)])
            problems = list(dict.fromkeys(problem for share in shares for problem in share))
        else:
            only_model = self._trainer.args.save_only_model
            problems = team.lead(lambda: folders.lacks(folder, only_model=only_model))
        return [f"{folder.name}/{problem}" for problem in problems]

    def begin(self, folder: Path) -> None:
        self._finish()
        with reporting_full_disk(folder.parent):
            torch_team().lead(lambda: folders.begin(folder))
        names_in(folder.parent)  # An NFS client then knows of the folder.
        self._writing = folder

    def suspend_rotation(self) -> None:
        """The Trainer would remove old checkpoints before the new one is on the disk."""
        args = self._trainer.args
        self._limit, args.save_total_limit = args.save_total_limit, None

    def abandon(self) -> None:
        self._writing = None
        if self._limit is not None:
            self._trainer.args.save_total_limit, self._limit = self._limit, None

    def _finish(self, *_: Any, **__: Any) -> None:
        folder, team = self._writing, torch_team()
        if folder is None:
            return
        self.abandon()
        with reporting_full_disk(folder.parent):
            entries = seal_together(team, folder)
            team.lead(lambda: folders.commit(folder, entries))
        self._saved = [*(each for each in self._saved if each != folder), folder]
        team.lead(lambda: self._rotate(folder))

    # A checkpoint on SIGTERM is made inside one of the later events, with no `on_save`.
    on_save = on_step_begin = on_pre_optimizer_step = on_step_end = on_epoch_end = _finish

    def _rotate(self, new: Path) -> None:
        """Keeps what the Trainer would, but goes by the order of the saves and not by times."""
        limit, best = self._trainer.args.save_total_limit, self._trainer.state.best_model_checkpoint
        if not limit or limit < 0:
            return
        try:
            found = folders.newest_first(new.parent)
            complete = [folder for folder in found if not folders.is_unfinished(folder)]
            order = dict.fromkeys(each for each in self._saved[::-1] + complete if each in complete)
            needed = {new, *(each for each in found if best and each.name == Path(best).name)}
            others = [folder for folder in order if folder not in needed]
            kept = {*needed, *others[: max(0, limit - len(needed))]}
            for folder in reversed(found):
                if folder not in kept and not is_symlink(folder):
                    folders.remove(folder)
        except OSError as error:
            log.warning("could not prune %s: %s", new.parent, error)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        # The summary of the run is the last event before the best checkpoint is loaded.
        best = state.best_model_checkpoint
        loads_best = "train_runtime" in (logs or {}) and args.load_best_model_at_end and best
        if loads_best and (damage := self._damage(local_path(best), torch_team())):
            raise CheckpointError(f"the best checkpoint is damaged: {'; '.join(damage)}")
