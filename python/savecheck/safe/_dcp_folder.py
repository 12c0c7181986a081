"""Commits a folder that `torch.distributed.checkpoint` has written.

A new checkpoint appears by one rename of its folder. No call replaces a folder, though. So where
the path exists, the data goes into a subfolder, and a `.metadata` that points there is renamed over
the old one. A bucket mount always takes that way.
"""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import _staging, _stamp
from ._disk import (
    create,
    is_bucket,
    names_in,
    refuse_to_save_on_windows,
    remove_tree,
    sync,
    sync_path_to,
)
from ._errors import CheckpointError, log
from ._full_disk import reporting_full_disk
from ._lookup import exists
from ._manifest import Entry
from ._seal import seal_together
from ._stamp import DCP_METADATA
from ._team import Team

_SUBFOLDER = re.compile(r"savecheck-([0-9a-f]{16})")
_STOCK_DATA = re.compile(r"__[0-9]+_[0-9]+\.distcp")


@contextmanager
def replacing(folder: Path, team: Team, *, overwrite: bool) -> Iterator[Path]:
    """Gives all ranks one empty folder. What they write there is at `folder` afterwards."""
    refuse_to_save_on_windows()
    with reporting_full_disk(folder), ExitStack() as stack:
        staged, draft = team.lead(lambda: _prepare(folder, stack, overwrite=overwrite))
        names_in(draft.parent)  # An NFS client then knows of the folder.
        yield draft
        entries = [each for each in seal_together(team, draft) if each.name != DCP_METADATA]
        if draft == staged:
            team.lead(lambda: _commit_folder(folder, staged, entries))
        else:
            team.lead(lambda: _commit_subfolder(folder, staged, draft, entries))


def _prepare(folder: Path, stack: ExitStack, *, overwrite: bool) -> tuple[Path, Path]:
    """The staging folder, which lasts as long as the stack, and the folder for torch."""
    if not overwrite and exists(folder / DCP_METADATA):
        raise CheckpointError(f"{folder} holds a checkpoint, and the writer has overwrite=False")
    if not exists(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        _staging.sweep(folder.parent)
        staged = stack.enter_context(_staging.staging(folder.parent))
        if not is_bucket(staged):
            return staged, staged
        folder.mkdir(exist_ok=True)
    _staging.sweep(folder)
    _remove_unused(folder)
    stack.callback(_remove_unused, folder)
    staged = stack.enter_context(_staging.staging(folder))
    draft = folder / f"savecheck-{_staging.token_of(staged)}"
    draft.mkdir()
    return staged, draft


def _whole_metadata(draft: Path) -> Any:
    """With several writer threads, torch reports success when one of them has failed."""
    metadata = pickle.loads((draft / DCP_METADATA).read_bytes())
    values = metadata.state_dict_metadata.values()
    wanted = sum(len(value.chunks) if hasattr(value, "chunks") else 1 for value in values)
    if (missing := wanted - len(metadata.storage_data)) > 0:
        raise CheckpointError(f"a writer thread failed, and left out {missing} of {wanted} items")
    return metadata


def _commit_folder(folder: Path, staged: Path, entries: list[Entry]) -> None:
    _whole_metadata(staged)
    _stamp.append(staged / DCP_METADATA, entries)
    sync(staged)
    _staging.confirm_whole(staged)
    staged.rename(folder)
    sync_path_to(folder)


def _commit_subfolder(folder: Path, staged: Path, draft: Path, entries: list[Entry]) -> None:
    metadata = _whole_metadata(draft)
    metadata.storage_data = {
        index: replace(place, relative_path=f"{draft.name}/{place.relative_path}")
        for index, place in metadata.storage_data.items()
    }
    moved = [entry._replace(name=f"{draft.name}/{entry.name}") for entry in entries]
    create(staged / DCP_METADATA, pickle.dumps(metadata))
    _stamp.append(staged / DCP_METADATA, moved)
    (draft / DCP_METADATA).unlink()
    sync(draft)
    sync(folder)
    _staging.confirm_whole(staged)
    (staged / DCP_METADATA).replace(folder / DCP_METADATA)
    sync(folder)
    sync_path_to(folder)


def _remove_unused(folder: Path) -> None:
    """Removes the data that neither the checkpoint nor a live save needs."""
    try:
        # In this order, since a save commits before its staging folder goes.
        names = names_in(folder)
        live = "".join(name for name in names_in(folder) if name.startswith(_staging.PREFIX))
        stamp = None
        with suppress(FileNotFoundError):
            stamp = _stamp.read(folder / DCP_METADATA)
        if stamp is None and DCP_METADATA in names:
            return  # Without the stamp, nothing shows which files it needs.
        # What a dead save committed may not be on the disk yet.
        sync(folder)
        used = {entry.name.partition("/")[0] for entry in stamp.others} if stamp else set()
        for name in sorted(set(names) - used):
            if (match := _SUBFOLDER.fullmatch(name)) and match[1] not in live:
                remove_tree(folder / name)
            elif stamp and _STOCK_DATA.fullmatch(name):
                (folder / name).unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        log.warning("could not remove old data from %s: %s", folder, error)
