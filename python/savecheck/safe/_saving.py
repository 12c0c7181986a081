"""One save: each rank's files go into one folder, which a rename or a marker then commits."""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import _layout, _manifest, _staging
from ._checksum import BLOCK
from ._disk import (
    beside,
    copy_to,
    create,
    folders_below,
    make_folder,
    names_in,
    refuse_to_save_on_windows,
    remove_tree,
    sync,
    sync_path_to,
)
from ._errors import CheckpointError
from ._full_disk import reporting_full_disk
from ._layout import Slot
from ._manifest import Entry
from ._mount import is_bucket
from ._parallel import run_all
from ._prune import Retention, prune
from ._ranks import Meeting, Ranks
from ._seal import entries_of, sizes_in, sync_names
from ._team import Team

# Each further attempt means that a rival has committed meanwhile.
_ATTEMPTS = 100


@dataclass
class Saver:
    root: Path
    ranks: Ranks
    retention: Retention
    scratch: Path | None
    on_bucket: bool | None = None

    @contextmanager
    def saving(self, step: int, loss: float | None) -> Iterator[Path]:
        refuse_to_save_on_windows()
        root, rank = self.root, self.ranks.rank
        meeting = Meeting(self.ranks, f"saving step {step}")
        with ExitStack() as stack:
            stack.enter_context(reporting_full_disk(root))
            make_folder(root)
            if rank == 0:
                _staging.sweep(root, spare=lambda folder: bool(meeting.arrival(folder)))
            staged = stack.enter_context(_staging.staging(root, meeting.label(rank)))
            stack.enter_context(reporting_full_disk(root, probe_in=staged))
            if self.on_bucket is None:
                self.on_bucket = is_bucket(staged)
            # Most writers seek or rename, and a bucket takes neither.
            scratch = self.scratch or (Path(tempfile.gettempdir()) if self.on_bucket else None)
            if scratch:
                # Until the ranks have met, none of them has a folder there.
                _staging.sweep(scratch)
            team = stack.enter_context(meeting.joined(staged, self.ranks.timeout))
            if scratch:
                with reporting_full_disk(scratch):
                    scratch.mkdir(parents=True, exist_ok=True)
                    local = stack.enter_context(_staging.staging(scratch))
                if not self.scratch:
                    local.chmod(0o700)  # Other users share the temporary folder.
                with reporting_full_disk(scratch, probe_in=local):
                    yield local
            else:
                local = staged if rank == 0 else staged / "files"
                local.mkdir(exist_ok=True)
                yield local
            _Commit(self, step, loss, staged, local, copies=bool(scratch)).run(team)


@dataclass
class _Commit:
    """What follows once the writer has left its files in `local`."""

    saver: Saver
    step: int
    loss: float | None
    staged: Path
    local: Path
    #: Whether the files are on another disk.
    copies: bool

    def run(self, team: Team) -> None:
        plan = team.agree(self._describe, self._plan)
        target = self.saver.root / plan["target"]
        team.agree(
            lambda: self._deliver(plan["names"][team.rank], target), lambda _: self._commit(target)
        )

    def _describe(self) -> list[Entry]:
        return entries_of(self.local, sizes_in(self.local), synced=not self.copies)

    def _plan(self, parts: list[list[Entry]]) -> dict[str, Any]:
        """Chooses the folder to fill, and which rank delivers each file."""
        self._entries: dict[str, Entry] = {}
        names: list[list[str]] = [[] for _ in parts]
        for rank, part in enumerate(parts):
            for entry in (Entry(*fields) for fields in part):
                if entry.name not in self._entries:
                    self._entries[entry.name] = entry
                    names[rank].append(entry.name)
                elif self._entries[entry.name] != entry:
                    raise CheckpointError(
                        f"rank {rank} and a lower rank wrote different files named {entry.name!r}"
                    )
        if not self._entries:
            raise CheckpointError(f"the save of step {self.step} wrote no file into its folder")
        target = self.staged
        if self.saver.on_bucket:
            # Rivals cannot take turns at a name on a bucket, so each makes its own.
            name = f"{_layout.next_name(self._earlier(), self.step)}.{_staging.token()}"
            _staging.own(self.staged, name)
            target = self.saver.root / name
        return {"target": target.name, "names": names}

    def _deliver(self, names: list[str], target: Path) -> None:
        if self.local == target:
            return
        # A bucket shows other hosts no folder until it has a file.
        target.mkdir(exist_ok=True)
        for folder in folders_below(self.local):
            (target / folder.relative_to(self.local)).mkdir(exist_ok=True)

        def move(name: str) -> object:
            source = self.local / name
            return copy_to(target / name, source) if self.copies else source.rename(target / name)

        is_large = self.copies and any((self.local / name).stat().st_size > BLOCK for name in names)
        run_all((partial(move, name) for name in names), threaded=is_large)

    def _commit(self, target: Path) -> None:
        manifest = _manifest.encode(self.step, self._entries.values(), self.loss)
        create(target / _manifest.NAME, manifest, synced=True)
        sync_names(target)
        _staging.confirm_whole(self.staged)
        earlier = self._mark(target) if self.saver.on_bucket else self._rename()
        prune(self.saver.root, earlier, self.loss, self.saver.retention)

    def _earlier(self) -> list[Slot]:
        earlier = _layout.committed(names_in(self.saver.root))
        if not earlier:
            sync_path_to(self.saver.root)
        return earlier

    def _rename(self) -> list[Slot]:
        root = self.saver.root
        for _ in range(_ATTEMPTS):
            earlier = self._earlier()
            try:
                self.staged.rename(root / _layout.next_name(earlier, self.step))
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    continue
                raise
            sync(root)
            return earlier
        raise CheckpointError(f"rivals took every name for step {self.step} in {root}")

    def _mark(self, target: Path) -> list[Slot]:
        """Only the marker's name counts, since a killed writer leaves a short object."""
        root, marker = self.saver.root, beside(target, _layout.COMMITTED)
        sync(root)
        create(marker, synced=True)
        try:
            # A sweep looks for the marker after it has taken the lock file, so one sees the other.
            _staging.confirm_whole(self.staged)
        except CheckpointError:
            marker.unlink(missing_ok=True)
            remove_tree(target)
            raise
        sync(root)
        _staging.disown(self.staged, target.name)
        [own] = _layout.committed([marker.name])
        return [slot for slot in _layout.committed(names_in(root)) if slot < own]
