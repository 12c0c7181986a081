"""Gets what a writer left in a folder onto the disk, and describes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from . import _manifest
from ._checksum import checksums
from ._disk import files_below, folders_below, names_in, sync
from ._errors import CheckpointError
from ._formats import why_cut
from ._manifest import Entry
from ._open_files import open_for_writing
from ._team import Team


def refuse_open_files(folder: Path) -> None:
    if names := open_for_writing(folder):
        raise CheckpointError(
            f"{names[0]!r} is still open for writing, so it may not be whole: "
            "close it before the save ends"
        )


def refuse_cut_files(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if why := why_cut(folder / name):
            raise CheckpointError(f"the writer left {name!r} cut short, without an error: {why}")


def _objection(name: str, file: os.DirEntry[str]) -> str | None:
    """Why a manifest cannot hold it."""
    if not file.is_file(follow_symlinks=False):
        return "is a link or a special file: a checkpoint holds neither"
    if name == _manifest.NAME:
        return "is reserved for the checkpoint's own manifest"
    if not _manifest.is_valid_name(name):
        return "has a backslash or is not UTF-8: rename that file"
    return None


def sizes_in(folder: Path) -> dict[str, int]:
    """Refuses what a manifest cannot hold."""
    refuse_open_files(folder)
    files = files_below(folder)
    for name, file in files.items():
        if objection := _objection(name, file):
            raise CheckpointError(f"{name!r} {objection}")
    return {name: file.stat().st_size for name, file in files.items()}


def entries_of(folder: Path, sizes: dict[str, int], *, synced: bool) -> list[Entry]:
    """Syncs and checksums the files, both at once: one waits for the disk, one for the CPU."""
    files = [(folder / name, size) for name, size in sizes.items()]
    syncs = [partial(sync, path) for path, _ in files] if synced else []
    sums = checksums(files, meanwhile=syncs)
    refuse_cut_files(folder, sizes)
    for name, size in sizes.items():
        if (folder / name).stat().st_size != size:
            raise CheckpointError(f"{name!r} was still being written when the save ended")
    return [Entry(name, size, checksum) for (name, size), checksum in zip(sizes.items(), sums)]


def sync_names(folder: Path) -> None:
    for below in folders_below(folder):
        sync(below)
    sync(folder)


def seal_together(
    team: Team, folder: Path, is_left_out: Callable[[str], bool] = lambda _: False
) -> list[Entry]:
    """Syncs and checksums a folder that all ranks have written into. Each does a share.

    The folder is a framework's, which may hold anything. So a link, or a log that is still open, is
    left out and not refused. Only rank 0 is asked what else is.
    """

    def listing(still_open: list[list[str]]) -> dict[str, int]:
        unfit = {name for names in still_open for name in names}
        return {
            name: file.stat().st_size
            for name, file in files_below(folder).items()
            if not (name in unfit or _objection(name, file) or is_left_out(name))
        }

    def seal_share() -> list[Entry]:
        names_in(folder)  # An NFS client then knows of the other ranks' files.
        share = {name: sizes[name] for name in team.share(sizes)}
        # Only the node that wrote a file can flush it, or hear that a write was lost.
        if team.rank == 0 or os.environ.get("LOCAL_RANK", "0") == "0":
            for name in sorted(sizes.keys() - share.keys()):
                sync(folder / name)
        return entries_of(folder, share, synced=True)

    sizes = team.agree(lambda: open_for_writing(folder), listing)
    return sorted(Entry(*entry) for share in team.each(seal_share) for entry in share)
