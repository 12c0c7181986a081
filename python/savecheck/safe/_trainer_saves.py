"""The saves of one Hugging Face `Trainer`, from the first note to the pruning.

A checkpoint is committed, and old ones are pruned, before the callbacks hear of it. They thus find
what they would without the adapter. If they then write into it, its manifest is amended. Once that
has happened in a run, a checkpoint is "pending" until they have, and the one before it is only set
aside.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from . import _manifest
from . import _trainer_folder as folders
from ._disk import files_below, make_folder, names_in, remove_tree
from ._errors import log
from ._full_disk import reporting_full_disk
from ._lookup import is_dir, is_symlink
from ._seal import seal_together
from ._team import torch_team
from ._verify import seems_intact, touched


class Rotation(NamedTuple):
    limit: int | None = None
    best: str | None = None


class Saves:
    def __init__(self) -> None:
        self.known_damaged: set[Path] = set()
        #: The checkpoints that this process has saved, the oldest first.
        self._saved: list[Path] = []
        self._callbacks_write = False

    @contextmanager
    def writing(self, folder: Path, *, before_callbacks: bool) -> Iterator[None]:
        team = torch_team()
        with reporting_full_disk(folder.parent):
            team.lead(lambda: self._begin(folder))
        names_in(folder.parent)  # An NFS client then knows what is there now.
        yield
        with reporting_full_disk(folder.parent):
            if not team.lead(lambda: self._was_written(folder)):
                return
            entries = seal_together(team, folder, lambda name: name == folders.SENTINEL)
            callbacks = "pending" if before_callbacks else "done"
            team.lead(lambda: self._commit(folder, entries, callbacks))
        self._saved = [*(each for each in self._saved if each != folder), folder]
        self.known_damaged.discard(folder)

    def _begin(self, folder: Path) -> None:
        make_folder(folder.parent)
        folders.recover(folder.parent)
        if not self._saved:
            manifests = map(folders.manifest_of, folders.newest_first(folder.parent))
            self._callbacks_write = any(each and each.callbacks for each in manifests)
        folders.begin(folder)

    def _was_written(self, folder: Path) -> bool:
        """A subclass may skip a save, or move the checkpoint away."""
        if is_dir(folder) and files_below(folder).keys() - {folders.SENTINEL}:
            folders.carry_over(folder)
            return True
        folders.recover(folder.parent)
        return False

    def _commit(self, folder: Path, entries: list[_manifest.Entry], callbacks: str) -> None:
        folders.commit(folder, entries, callbacks if self._callbacks_write else None)
        if not (self._callbacks_write and callbacks == "pending"):
            folders.drop_what_is_aside(folder.parent)
        folders.tidy(folder.parent)

    def after_callbacks(self, folder: Path) -> None:
        team = torch_team()
        untouched: dict[str, _manifest.Entry] = {}

        def may_have_changed() -> bool:
            # They may have moved it away, and left a link.
            manifest = None if is_symlink(folder) else folders.manifest_of(folder)
            if manifest is None:
                return False
            stale = set(touched(folder))
            untouched.update({each.name: each for each in manifest.entries if each not in stale})
            others = files_below(folder).keys() - untouched.keys() - {_manifest.NAME}
            return bool(stale or others or manifest.callbacks == "pending")

        def amend(fresh: list[_manifest.Entry]) -> None:
            entries, before = sorted([*untouched.values(), *fresh]), _manifest.read(folder)
            if entries and (entries != before.entries or before.callbacks == "pending"):
                self._callbacks_write = True
                folders.commit(folder, entries, "done")

        with reporting_full_disk(folder.parent):
            if team.lead(may_have_changed):
                team.lead(partial(amend, seal_together(team, folder, untouched.__contains__)))
            team.lead(lambda: folders.drop_what_is_aside(folder.parent))
            team.lead(lambda: folders.tidy(folder.parent))

    def rotate(self, new: Path, rotation: Rotation) -> None:
        """Keeps what the Trainer would, but goes by the order of the saves and not by times."""
        if not rotation.limit or rotation.limit < 0:
            return
        try:
            found = folders.newest_first(new.parent)
            complete = [folder for folder in found if not folders.is_unfinished(folder)]
            order = dict.fromkeys(each for each in self._saved[::-1] + complete if each in complete)
            best = Path(rotation.best).name if rotation.best else None
            needed = {each for each in found if each == new or each.name == best}
            others = [folder for folder in order if folder not in needed]
            room = max(0, rotation.limit - len(needed))
            # A damaged one stays as long as if it were intact, but takes the place of no other.
            kept = {*needed, *others[:room]}
            if not kept.issuperset(others):
                kept.update(islice(filter(self._counts, others), room))
            fallback = next(filter(self._counts, others), None) if folders.is_pending(new) else None
            for folder in reversed(found):
                if folder not in kept and not is_symlink(folder):
                    (_hide if folder == fallback else folders.remove)(folder)
            folders.tidy(new.parent)
        except OSError as error:
            log.warning("could not prune %s: %s", new.parent, error)

    def _counts(self, folder: Path) -> bool:
        with suppress(OSError, ValueError):
            if not (folder in self.known_damaged or folders.is_pending(folder)):
                if folders.has_manifest(folder):
                    return seems_intact(folder)
                return not folders.lacks(folder, only_model=True)
        return False


def _hide(folder: Path) -> None:
    folders.set_aside(folder)
    remove_tree(folder)
