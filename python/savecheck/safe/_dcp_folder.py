"""Commits a folder that `torch.distributed.checkpoint` has written.

A new checkpoint appears by one rename of its folder. Where that cannot be, because the path exists
or is on a bucket, the rename of `.metadata` commits. It lists the data files, so they can be
anywhere: while the names of torch's own layout are taken, they are in a subfolder.

Only a save that sees no rival's staging folder, after it has made its own, touches those names.
"""

from __future__ import annotations

import errno
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from . import _staging, _stamp
from ._disk import (
    REFUSED,
    create,
    make_folder,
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
from ._mount import is_bucket
from ._seal import seal_together
from ._stamp import DCP_METADATA
from ._swap import move_into
from ._team import Team

_SUBFOLDER = re.compile(r"savecheck-([0-9a-f]{16})")
STOCK_DATA = re.compile(r"__[0-9]+_[0-9]+\.distcp")


class Draft(NamedTuple):
    """The empty folder `data`, which all ranks write into, for the checkpoint `folder`."""

    folder: Path
    staged: Path
    data: Path
    can_rename: bool

    def commit(self, team: Team) -> None:
        entries = seal_together(team, self.data, lambda name: name == DCP_METADATA)
        team.lead(lambda: _commit(self, entries))


@contextmanager
def drafting(folder: Path, team: Team, *, overwrite: bool) -> Iterator[Draft]:
    refuse_to_save_on_windows()
    with reporting_full_disk(folder), ExitStack() as stack:
        draft = team.lead(lambda: _prepare(folder, stack, overwrite=overwrite))
        names_in(draft.data.parent)  # An NFS client then knows of the folder.
        yield draft


def _prepare(folder: Path, stack: ExitStack, *, overwrite: bool) -> Draft:
    """Its staging folder lasts as long as the stack."""
    if not overwrite and exists(folder / DCP_METADATA):
        raise CheckpointError(f"{folder} holds a checkpoint, and the writer has overwrite=False")
    if exists(folder):
        staged = stack.enter_context(staging_in(folder))
        subfolder_of(staged).mkdir()
        return Draft(folder, staged, subfolder_of(staged), can_rename=False)
    make_folder(folder.parent)
    _staging.sweep(folder.parent)
    staged = stack.enter_context(_staging.staging(folder.parent))
    can_rename = not is_bucket(staged)
    return Draft(folder, staged, staged, can_rename)


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    _staging.sweep(folder)
    _remove_unused_subfolders(folder)
    try:
        with _staging.staging(folder) as staged:
            yield staged
    finally:
        _remove_unused_subfolders(folder)


def subfolder_of(staged: Path) -> Path:
    return staged.with_name(f"savecheck-{_staging.token_of(staged)}")


def _commit(draft: Draft, entries: list[Entry]) -> None:
    folder = draft.folder
    metadata = take_metadata(draft.data, draft.folder)
    if draft.data != draft.staged:
        _commit_inside(draft, metadata, entries)
    elif not (draft.can_rename and _rename(draft, metadata, entries)):
        is_new = not exists(folder)
        try:
            make_folder(folder)
            with staging_in(folder) as staged:
                _commit_inside(draft._replace(staged=staged), metadata, entries)
        except BaseException:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            raise
    sync_path_to(folder)


def take_metadata(data: Path, checkpoint_id: object) -> Any:
    """With several writer threads, torch reports success when one of them has failed."""
    metadata = pickle.loads((data / DCP_METADATA).read_bytes())
    values = metadata.state_dict_metadata.values()
    wanted = sum(len(value.chunks) if hasattr(value, "chunks") else 1 for value in values)
    if (missing := wanted - len(metadata.storage_data)) > 0:
        raise CheckpointError(f"a writer thread failed, and left out {missing} of {wanted} items")
    (data / DCP_METADATA).unlink()
    if getattr(metadata, "storage_meta", None):
        metadata.storage_meta.checkpoint_id = checkpoint_id
    return metadata


def _rename(draft: Draft, metadata: Any, entries: list[Entry]) -> bool:
    """False if the folder has been made meanwhile, as by a script that adds a file of its own."""
    if os.path.lexists(draft.folder):
        return False
    create(draft.data / DCP_METADATA, _stamp.stamped_pickle(metadata, entries), synced=True)
    sync(draft.data)
    _staging.confirm_whole(draft.staged)
    try:
        draft.data.rename(draft.folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        (draft.data / DCP_METADATA).unlink()
        return False
    return True


def _commit_inside(draft: Draft, metadata: Any, entries: list[Entry]) -> None:
    folder, staged, subfolder = draft.folder, draft.staged, subfolder_of(draft.staged)
    is_alone = all(name.startswith(staged.name) for name in stagings(folder))
    # Without collectives, torch has a `__RANK.metadata` for each rank.
    if is_alone and not any(name.endswith(DCP_METADATA) for name in names_in(folder)):
        remove_stock_data(folder)
        try:
            move_into(draft.data, folder)
            _publish(staged, metadata, entries, "")
        except BaseException:
            with suppress(OSError):
                if DCP_METADATA not in names_in(folder):
                    remove_stock_data(folder)
            raise
        return
    if draft.data != subfolder:
        subfolder.mkdir()
        move_into(draft.data, subfolder)
    sync(subfolder)
    _publish(staged, metadata, entries, f"{subfolder.name}/")
    if is_alone:
        remove_stock_data(folder)
        if _link_up(subfolder, entries):
            _publish(staged, metadata, entries, "")


def stamped(metadata: Any, entries: list[Entry], prefix: str) -> bytes:
    """The `.metadata` for the data whose paths begin so."""
    places = {
        index: replace(place, relative_path=prefix + place.relative_path)
        for index, place in metadata.storage_data.items()
    }
    listed = [entry._replace(name=prefix + entry.name) for entry in entries]
    return _stamp.stamped_pickle(replace(metadata, storage_data=places), listed)


def _publish(staged: Path, metadata: Any, entries: list[Entry], prefix: str) -> None:
    folder = staged.parent
    create(staged / DCP_METADATA, stamped(metadata, entries, prefix), synced=True)
    sync(folder)
    _staging.confirm_whole(staged)
    (staged / DCP_METADATA).replace(folder / DCP_METADATA)
    sync(folder)


def _link_up(subfolder: Path, entries: list[Entry]) -> bool:
    """Gives each file its name in torch's own layout too. False if that cannot be."""
    if not all(STOCK_DATA.fullmatch(entry.name) for entry in entries):
        return False
    try:
        for entry in entries:
            os.link(subfolder / entry.name, subfolder.with_name(entry.name))
    except OSError as error:
        if error.errno not in (*REFUSED, errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def stagings(folder: Path) -> list[str]:
    return [name for name in names_in(folder) if name.startswith(_staging.PREFIX)]


def remove_stock_data(folder: Path) -> None:
    for name in filter(STOCK_DATA.fullmatch, names_in(folder)):
        (folder / name).unlink(missing_ok=True)


def _remove_unused_subfolders(folder: Path) -> None:
    """Removes those that neither the checkpoint nor a live save needs."""
    try:
        # In this order, since a save commits before its staging folder goes.
        names = names_in(folder)
        live = "".join(stagings(folder))
        stamp = None
        with suppress(FileNotFoundError):
            stamp = _stamp.read(folder / DCP_METADATA)
        if stamp is None and DCP_METADATA in names:
            return  # Without the stamp, nothing shows which files it needs.
        used = {entry.name.partition("/")[0] for entry in stamp.others} if stamp else set()
        for name in sorted(set(names) - used):
            if (match := _SUBFOLDER.fullmatch(name)) and match[1] not in live:
                sync(folder)  # What a dead save committed may not be on the disk yet.
                remove_tree(folder / name)
    except (OSError, ValueError) as error:
        log.warning("could not remove old data from %s: %s", folder, error)
