"""The `checkpoint-N` folders of a Hugging Face `Trainer`, which writes each in place.

A note beside a folder says that it is being written or removed, and the manifest in it says that it
is complete. A folder with neither is from before the adapter.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path

from . import _manifest, _staging
from ._disk import (
    create,
    is_bucket,
    is_listed,
    names_in,
    patiently,
    remove_tree,
    sync,
    sync_path_to,
)
from ._errors import CheckpointError
from ._lookup import is_dir
from ._manifest import Entry
from ._seal import sync_names

_NAME = re.compile(r"checkpoint-([0-9]+)")
_UNFINISHED = ".savecheck-unfinished-"
_REPLACED = ".savecheck-replaced-"
#: The Trainer writes this last.
_STATE = "trainer_state.json"
#: What a resume needs, and goes on without if it is missing. Each is named by the strategy.
_PARTS = {
    "the optimizer's state": r".*optimizer.*|global_step[0-9]+",
    "the scheduler's state": r"scheduler\.pt|global_step[0-9]+",
    "the random state": r"rng_state.*",
}


def step_of(folder: Path) -> int | None:
    match = _NAME.fullmatch(folder.name)
    return int(match[1]) if match else None


def newest_first(run: Path) -> list[Path]:
    folders = [run / name for name in names_in(run) if _NAME.fullmatch(name)]
    return sorted(filter(Path.is_dir, folders), key=lambda each: step_of(each) or 0, reverse=True)


def _note(folder: Path) -> Path:
    return folder.with_name(_UNFINISHED + folder.name)


def _replaced(folder: Path) -> Path:
    return folder.with_name(_REPLACED + folder.name)


def has_manifest(folder: Path) -> bool:
    return is_dir(folder) and _manifest.NAME in names_in(folder)


def is_unfinished(folder: Path) -> bool:
    """The note outlives the commit if the job dies in between, and the manifest then decides."""
    if not is_listed(_note(folder)):
        return False
    try:
        _manifest.read(folder)
    except (ValueError, FileNotFoundError):
        return True
    return False


def lacks(folder: Path, *, only_model: bool) -> list[str]:
    """What is plainly missing from a checkpoint that has no manifest to verify it by."""
    try:
        json.loads(patiently((folder / _STATE).read_bytes))
    except (ValueError, FileNotFoundError):
        return [f"{_STATE}: missing or cut short"]
    names = names_in(folder)
    parts = {} if only_model else _PARTS
    absent = (
        part for part, name in parts.items() if not any(map(re.compile(name).fullmatch, names))
    )
    return [f"{part}: missing" for part in absent]


def begin(folder: Path) -> None:
    """Prepares for the Trainer to write. An earlier save of this step lasts until the commit."""
    run = folder.parent
    run.mkdir(parents=True, exist_ok=True)
    recover(run)
    if is_unfinished(folder):
        _clear(folder)
    elif {_STATE, _manifest.NAME}.intersection(names_in(folder)):
        with _staging.staging(run) as staged:
            can_rename = not is_bucket(staged)
        if can_rename:
            folder.rename(_replaced(folder))
            sync(run)
        else:
            _withdraw(folder)
            _clear(folder)
    _leave_note(folder)
    folder.mkdir(exist_ok=True)


def commit(folder: Path, entries: Iterable[Entry]) -> None:
    sync_names(folder)
    create(folder / _manifest.NAME, _manifest.encode(step_of(folder), entries), synced=True)
    sync(folder)
    sync_path_to(folder)
    _note(folder).unlink()
    _drop_replaced(folder)


def remove(folder: Path) -> None:
    """What a kill leaves of it counts as unfinished, never as a checkpoint."""
    _withdraw(folder)
    if remove_tree(folder):
        sync(folder.parent)
        _note(folder).unlink()


def recover(run: Path) -> None:
    """Brings back each checkpoint that a dead save of the same step was replacing."""
    _staging.sweep(run)
    for name in names_in(run):
        if name.startswith(_REPLACED):
            folder = run / name.removeprefix(_REPLACED)
            if has_manifest(folder) and not is_unfinished(folder):
                _drop_replaced(folder)
            else:
                _clear(folder)
                _note(folder).unlink(missing_ok=True)
                sync(run)
                _replaced(folder).rename(folder)
                sync(run)


def _leave_note(folder: Path) -> None:
    if not is_listed(_note(folder)):
        create(_note(folder))
    sync(folder.parent)


def _withdraw(folder: Path) -> None:
    _leave_note(folder)
    (folder / _manifest.NAME).unlink(missing_ok=True)


def _clear(folder: Path) -> None:
    if not remove_tree(folder):
        raise CheckpointError(f"cannot remove what an unfinished save left in {folder}")


def _drop_replaced(folder: Path) -> None:
    if is_listed(_replaced(folder)):
        remove_tree(_replaced(folder).rename(_staging.fresh_name(folder.parent)))
