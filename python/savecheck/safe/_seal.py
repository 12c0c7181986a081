"""Gets what a writer left in a folder onto the disk, and describes it."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from . import _manifest
from ._checksum import checksums
from ._disk import files_below, folders_below, names_in, sync
from ._errors import CheckpointError
from ._manifest import Entry
from ._team import Team


def sizes_in(folder: Path) -> dict[str, int]:
    """Refuses what a manifest cannot hold."""
    files = files_below(folder)
    for name, file in files.items():
        if not file.is_file(follow_symlinks=False):
            raise CheckpointError(
                f"{name!r} is a link or a special file: a checkpoint holds neither"
            )
        if name == _manifest.NAME:
            raise CheckpointError(f"{name!r} is reserved for the checkpoint's own manifest")
        if not _manifest.is_valid_name(name):
            raise CheckpointError(f"{name!r} has a backslash or is not UTF-8: rename that file")
    return {name: file.stat().st_size for name, file in files.items()}


def entries_of(folder: Path, sizes: dict[str, int], *, synced: bool) -> list[Entry]:
    """Syncs and checksums the files, both at once: one waits for the disk, one for the CPU."""
    files = [(folder / name, size) for name, size in sizes.items()]
    syncs = [partial(sync, path) for path, _ in files] if synced else []
    sums = checksums(files, meanwhile=syncs)
    return [Entry(name, size, checksum) for (name, size), checksum in zip(sizes.items(), sums)]


def sync_names(folder: Path) -> None:
    for below in folders_below(folder):
        sync(below)
    sync(folder)


def seal_together(team: Team, folder: Path) -> list[Entry]:
    """Syncs and checksums a folder that all ranks have written into. Each does a share."""

    def seal_share() -> list[Entry]:
        names_in(folder)  # An NFS client then knows of the other ranks' files.
        share = {name: sizes[name] for name in team.share(sizes)}
        # Only the node that wrote a file can flush it, or hear that a write was lost.
        if team.rank == 0 or os.environ.get("LOCAL_RANK", "0") == "0":
            for name in sorted(sizes.keys() - share.keys()):
                sync(folder / name)
        return entries_of(folder, share, synced=True)

    sizes = team.lead(lambda: sizes_in(folder))
    return sorted(Entry(*entry) for share in team.each(seal_share) for entry in share)
