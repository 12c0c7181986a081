"""Chooses the checkpoint that a Hugging Face `Trainer` resumes from."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

from . import _trainer_folder as folders
from ._disk import local_path, refuse_broken_link
from ._errors import AllDamagedError, CheckpointError, DamagedCheckpointWarning
from ._lookup import is_dir
from ._team import Team, torch_team
from ._verify import verify_share

_CALLER = 3


def choose(run: Path, asked: Any, known_damaged: set[Path], *, only_model: bool) -> Any:
    """What to resume from. If the newest checkpoint is asked for, an older one may stand in."""
    team = torch_team()
    team.lead(lambda: refuse_broken_link(run))
    was_newest = team.lead(lambda: _is_newest(run, asked))
    team.lead(lambda: folders.recover(run))
    if len(set(team.each(lambda: bool(asked)))) > 1:
        raise CheckpointError("some ranks were told to resume, and others to start afresh")
    listed = team.lead(lambda: _candidates(run, asked, was_newest))
    if not listed:
        return asked  # The Trainer starts afresh, or has its own error.
    unfinished, damaged = [], []
    for folder in listed:
        if team.lead(partial(folders.is_unfinished, folder)):
            unfinished.append(f"{folder.name}: its save did not finish")
        elif damage := damage_in(folder, team, only_model=only_model):
            damaged += damage
            known_damaged.add(folder)
        else:
            unfinished += team.lead(partial(_lacking_callbacks, folder, run, was_newest))
            if details := "; ".join(unfinished + damaged):
                message = f"resuming from {folder}, and passing over: {details}"
                warnings.warn(message, DamagedCheckpointWarning, stacklevel=_CALLER)
            return str(folder)
    details = "; ".join(unfinished + damaged)
    if damaged or not was_newest:
        raise AllDamagedError(f"there is no intact checkpoint to resume from: {details}")
    warnings.warn(f"starting afresh: {details}", DamagedCheckpointWarning, stacklevel=_CALLER)
    return None


def _is_newest(run: Path, asked: Any) -> bool:
    if not asked or asked is True:
        return bool(asked)
    newest = folders.newest_first(run)[:1]
    return [folder.resolve() for folder in newest] == [local_path(asked).resolve()]


def _candidates(run: Path, asked: Any, is_newest: bool) -> list[Path]:
    """One whose callbacks did not get to write their files is only the last resort."""
    if is_newest:
        return sorted(folders.newest_first(run), key=folders.is_pending)
    return [local_path(asked)] if asked and is_dir(local_path(asked)) else []


def _lacking_callbacks(chosen: Path, run: Path, is_newest: bool) -> list[str]:
    found = folders.newest_first(run) if is_newest else [chosen]
    newer = filter(folders.is_pending, found[: found.index(chosen)])
    return [f"{folder.name}: its callbacks did not finish" for folder in newer]


def damage_in(folder: Path, team: Team, *, only_model: bool) -> list[str]:
    if team.lead(lambda: folders.has_manifest(folder)):
        shares = team.each(lambda: [str(damage) for damage in verify_share(folder, team)])
        problems = list(dict.fromkeys(problem for share in shares for problem in share))
    else:
        problems = team.lead(lambda: folders.lacks(folder, only_model=only_model))
    return [f"{folder.name}/{problem}" for problem in problems]


def check_best(folder: Path) -> None:
    """Only its weights are loaded, and a callback may have removed the rest to save space."""

    def is_needed(problem: str) -> bool:
        name = problem.split("/")[1].partition(":")[0]
        return name.startswith("global_step") or not any(
            part.fullmatch(name) for part in folders.PARTS.values()
        )

    if damage := list(filter(is_needed, damage_in(folder, torch_team(), only_model=True))):
        raise CheckpointError(f"the best checkpoint is damaged: {'; '.join(damage)}")
