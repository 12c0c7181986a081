"""The `checkpoint-N` folders of a Hugging Face `Trainer`, which writes each in place.

The manifest in a folder says that it is complete. Notes in the run's folder `_savecheck` say that
it is being written or removed. A folder with neither was saved without the adapter. `_savecheck`
exists only during a save, and `push_to_hub` leaves out a name that begins with an underscore.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from . import _manifest, _staging
from ._disk import (
    copy_to,
    create,
    files_below,
    is_listed,
    names_in,
    patiently,
    remove_tree,
    sync,
    sync_path_to,
)
from ._errors import CheckpointError
from ._formats import why_cut
from ._lookup import exists, is_dir, is_file
from ._manifest import Entry
from ._seal import sync_names
from ._swap import move_into

_NAME = re.compile(r"checkpoint-([0-9]+)")
_WORK = "_savecheck"
# What `_savecheck` can have for a checkpoint:
#: A note: it is being written or removed.
_UNFINISHED = "unfinished"
#: A note with the times of two files, by which to tell whether another run has written it since.
_SIGNATURE = "signature"
#: A folder with its earlier files, until they are not needed as a fallback.
_ASIDE = "aside"
#: A note: all of them are in that folder.
_MOVED = "moved"
#: A note: they are not needed.
_DROPPED = "dropped"
#: Its next manifest.
_AMENDED = "amended"
_OF_EARLIER_RELEASES = re.compile(rf"\.savecheck-(unfinished|replaced)-({_NAME.pattern})")

#: The Trainer writes the state last, and the arguments with the model, before the rest.
STATE, _ARGUMENTS = "trainer_state.json", "training_args.bin"
#: A save on SIGTERM has this in the folder until after the adapter's commit.
SENTINEL = "checkpoint-is-incomplete.txt"
#: `save_pretrained` removes the shards that it does not write again.
SHARD = re.compile(r"(pytorch_)?model.*-[0-9]{5}-of-[0-9]{5}\.(safetensors|bin)")
#: What a resume needs, and goes on without if it is missing. Each is named by the strategy.
PARTS = {
    "the optimizer's state": re.compile(r".*optimizer.*|global_step[0-9]+"),
    "the scheduler's state": re.compile(r"scheduler\.pt|global_step[0-9]+"),
    "the random state": re.compile(r"rng_state.*"),
}


def step_of(folder: Path) -> int | None:
    match = _NAME.fullmatch(folder.name)
    return int(match[1]) if match else None


def newest_first(run: Path) -> list[Path]:
    folders = [run / name for name in names_in(run) if _NAME.fullmatch(name)]
    return sorted(filter(is_dir, folders), key=lambda each: step_of(each) or 0, reverse=True)


def _own(kind: str, folder: Path) -> Path:
    return folder.parent / _WORK / f"{kind}-{folder.name}"


def has_manifest(folder: Path) -> bool:
    return is_dir(folder) and _manifest.NAME in names_in(folder)


def manifest_of(folder: Path) -> _manifest.Manifest | None:
    with suppress(ValueError, FileNotFoundError):
        return _manifest.read(folder)
    return None


def is_pending(folder: Path) -> bool:
    """Whether its callbacks have yet to write their files."""
    manifest = manifest_of(folder)
    return manifest is not None and manifest.callbacks == "pending"


def is_unfinished(folder: Path) -> bool:
    """A note outlives the commit if the job dies in between, and outlives the whole folder if a
    run without the adapter saves that step again."""
    if not is_listed(_own(_UNFINISHED, folder)) or manifest_of(folder):
        return False
    if STATE not in names_in(folder):
        return True
    # The adapter signs before the state is written.
    return is_listed(_own(_SIGNATURE, folder)) and not _was_rewritten(folder)


def _was_rewritten(folder: Path) -> bool:
    """Times can mislead, as in a copy of the run. So all of them must say so."""
    signature = _own(_SIGNATURE, folder)
    signed, (note, arguments) = patiently(signature.read_text).split(), _times(folder)
    is_later = arguments > signature.stat().st_mtime_ns
    return is_later and signed[:1] == [str(note)] and signed[1:] != [str(arguments)]


def _times(folder: Path) -> tuple[int, int]:
    arguments = folder / _ARGUMENTS
    note = _own(_UNFINISHED, folder).stat().st_mtime_ns
    return note, arguments.stat().st_mtime_ns if is_file(arguments) else 0


def sign(folder: Path) -> None:
    """After the model has been written, and before the state is."""
    if is_file(folder / _ARGUMENTS):
        sync(folder / _ARGUMENTS)
        sync(folder)
    _own(_SIGNATURE, folder).unlink(missing_ok=True)
    create(_own(_SIGNATURE, folder), b"%d %d\n" % _times(folder), synced=True)
    sync(folder.parent / _WORK)


def lacks(folder: Path, *, only_model: bool) -> list[str]:
    """What is plainly missing from a checkpoint that has no manifest to verify it by."""
    try:
        json.loads(patiently((folder / STATE).read_bytes))
    except (ValueError, FileNotFoundError):
        return [f"{STATE}: missing or cut short"]
    names = names_in(folder)
    parts = {} if only_model else PARTS
    absent = (part for part, name in parts.items() if not any(map(name.fullmatch, names)))
    cut = ((name, why_cut(folder / name)) for name in names if is_file(folder / name))
    return [f"{part}: missing" for part in absent] + [f"{name}: {why}" for name, why in cut if why]


def begin(folder: Path) -> None:
    """Prepares for the Trainer to write. An earlier save of this step lasts until the commit."""
    if {STATE, _manifest.NAME}.intersection(names_in(folder)):
        if is_unfinished(folder):
            _empty(folder)
        else:
            set_aside(folder)
    _leave_note(_UNFINISHED, folder)


def set_aside(folder: Path) -> None:
    """File by file: a bucket can do that, and a script that looks for the folder still finds it."""
    aside = _own(_ASIDE, folder)
    aside.mkdir(parents=True)
    sync(aside.parent)
    sync(folder.parent)
    move_into(folder, aside)
    sync_names(folder)
    _leave_note(_MOVED, folder)


def carry_over(folder: Path) -> None:
    """What a save does not write again stays, as it does without the adapter."""
    aside = _own(_ASIDE, folder)
    for name, file in files_below(aside).items() if is_dir(aside) else ():
        is_spent = name in (_manifest.NAME, SENTINEL) or SHARD.fullmatch(name)
        if not (is_spent or exists(folder / name)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink():
                (folder / name).symlink_to((aside / name).readlink())
            elif file.is_file() and not why_cut(aside / name):
                copy_to(folder / name, aside / name)


def commit(folder: Path, entries: Iterable[Entry], callbacks: str | None) -> None:
    """Gives the folder a manifest, or another one."""
    sync_names(folder)
    draft = _own(_AMENDED, folder)
    draft.parent.mkdir(exist_ok=True)
    draft.unlink(missing_ok=True)
    create(draft, _manifest.encode(step_of(folder), entries, callbacks=callbacks), synced=True)
    draft.replace(folder / _manifest.NAME)
    sync(folder)
    sync_path_to(folder)
    forget(folder)


def forget(folder: Path) -> None:
    _remove_note(_UNFINISHED, folder)
    _remove_note(_SIGNATURE, folder)


def remove(folder: Path) -> None:
    """What a kill leaves of it counts as unfinished, never as a checkpoint."""
    _leave_note(_UNFINISHED, folder)
    _withdraw(folder)
    if remove_tree(folder):
        sync(folder.parent)
        forget(folder)


def clear_unfinished(run: Path) -> None:
    """Before training. At the next save, it is too late to tell what is new in such a folder."""
    for folder in newest_first(run):
        if is_unfinished(folder):
            _empty(folder)


def recover(run: Path) -> None:
    """Brings back each checkpoint that a dead save had set aside, unless it has been replaced."""
    _staging.sweep(run)
    _migrate(run)
    for folder in _with(_ASIDE, run) | _with(_MOVED, run) | _with(_DROPPED, run):
        is_all_aside = is_listed(_own(_MOVED, folder))
        if is_listed(_own(_DROPPED, folder)) or (is_all_aside and _is_complete(folder)):
            _drop(folder)
            continue
        if is_all_aside:
            _empty(folder)
            forget(folder)
            _remove_note(_MOVED, folder)
            sync(run / _WORK)
        folder.mkdir(exist_ok=True)
        sync(run)
        move_into(_own(_ASIDE, folder), folder)
        remove_tree(_own(_ASIDE, folder))
        sync(run / _WORK)
    for folder in _with(_UNFINISHED, run) | _with(_SIGNATURE, run):
        if not (is_dir(folder) and is_unfinished(folder)):
            forget(folder)
    tidy(run)


def drop_what_is_aside(run: Path) -> None:
    for folder in _with(_MOVED, run):
        _drop(folder)


def tidy(run: Path) -> None:
    with suppress(OSError):
        for folder in _with(_AMENDED, run):
            _remove_note(_AMENDED, folder)
        (run / _WORK).rmdir()


def _with(kind: str, run: Path) -> set[Path]:
    names = (name.partition("-") for name in names_in(run / _WORK))
    return {run / name for each, _, name in names if each == kind and _NAME.fullmatch(name)}


def _is_complete(folder: Path) -> bool:
    if manifest := manifest_of(folder):
        return manifest.callbacks != "pending"
    return not (is_unfinished(folder) or lacks(folder, only_model=True))


def _drop(folder: Path) -> None:
    _leave_note(_DROPPED, folder)
    if remove_tree(_own(_ASIDE, folder)):
        _remove_note(_MOVED, folder)
        sync(folder.parent / _WORK)
        _remove_note(_DROPPED, folder)
        sync(folder.parent / _WORK)


def _withdraw(folder: Path) -> None:
    """Without these two files, nothing takes the rest for a checkpoint."""
    (folder / STATE).unlink(missing_ok=True)
    (folder / _manifest.NAME).unlink(missing_ok=True)
    sync(folder)


def _empty(folder: Path) -> None:
    """The folder itself stays, so that a script which looks for it still asks to resume."""
    if not is_dir(folder):
        return
    _withdraw(folder)
    for name in names_in(folder):
        if (folder / name).is_symlink() or not is_dir(folder / name):
            (folder / name).unlink()
        elif not remove_tree(folder / name):
            raise CheckpointError(f"cannot remove what an unfinished save left in {folder}")
    sync(folder)


def _migrate(run: Path) -> None:
    """Earlier releases had their notes, and the folder that a save was replacing, in the run's."""
    found = [match for match in map(_OF_EARLIER_RELEASES.fullmatch, names_in(run)) if match]
    for match in found:
        old, folder = run / match[0], run / match[2]
        if match[1] == "unfinished":
            _leave_note(_UNFINISHED, folder)
            if is_listed(_own(_MOVED, folder)):
                sign(folder)  # So the one that it was replacing is preferred.
            old.unlink()
        else:
            _leave_note(_MOVED, folder)
            old.rename(_own(_ASIDE, folder))
            sync(run / _WORK)
        sync(run)


def _leave_note(kind: str, folder: Path) -> None:
    note = _own(kind, folder)
    note.parent.mkdir(exist_ok=True)
    if not is_listed(note):
        create(note)
    sync(note.parent)
    sync(folder.parent)


def _remove_note(kind: str, folder: Path) -> None:
    _own(kind, folder).unlink(missing_ok=True)
