"""The store: a folder of checkpoints, each committed in one step."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, SupportsFloat, TypeVar

from . import _layout, _staging
from ._background import BackgroundSave, wait_for
from ._disk import beside, create, local_path, refuse_broken_link, refuse_to_save_on_windows, sync
from ._errors import CheckpointError
from ._layout import Checkpoint
from ._loading import Load, lost_markers
from ._prune import Retention
from ._ranks import Ranks
from ._saving import Saver
from ._snapshot import Snapshots
from ._url import key_of, location
from ._verify import Damage, damage_in

T = TypeVar("T")

_MAX_STEP = 2**64 - 1
_ALONE = Ranks(0, 1, job="")


class _Place(NamedTuple):
    """Where a store saves, and as whom."""

    root: str
    ranks: Ranks

    def follows(self, other: object) -> bool:
        """Ranks that are threads of one process save together, so neither waits for the other."""
        if not isinstance(other, _Place) or other.root != self.root:
            return False
        return self.ranks.rank == other.ranks.rank or 1 in (self.ranks.count, other.ranks.count)


class Store:
    """The checkpoints in `root`, which is a folder or an `s3://` URL.

    With `keep`, a save prunes all but the last `keep`, the `keep_best` with the lowest loss, and
    the pinned ones. With `scratch`, writers work in that local folder, and the store copies.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        keep: int | None = None,
        *,
        keep_best: int = 0,
        ranks: Ranks | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> None:
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}")
        if operator.index(keep_best) < 0:
            raise ValueError(f"keep_best must be at least 0, not {keep_best}")
        self._root = location(root)
        self._ranks = ranks or _ALONE
        local = None if scratch is None else local_path(scratch)
        self._saver = Saver(self._root, self._ranks, Retention(keep, keep_best), local)
        self._snapshots = Snapshots()
        self._place = _Place(str(key_of(root) or os.path.realpath(self._root)), self._ranks)

    @contextmanager
    def save(self, step: int, *, loss: SupportsFloat | None = None) -> Iterator[Path]:
        """Gives an empty folder to write into. When the block ends, that is the newest checkpoint
        and is on the disk. If the block raises, nothing has changed."""
        saving = self._saver.saving(_checked_step(step), _checked_loss(loss))
        self.wait()
        with saving as folder:
            yield folder

    def save_in_background(
        self,
        step: int,
        state: T,
        write: Callable[[T, Path], object],
        *,
        loss: SupportsFloat | None = None,
    ) -> None:
        """Copies `state`, and returns while a thread saves it with `write(copy, folder)`.

        A failure is raised by the next call on a store with this root. If there is none, the
        process exits with status 1.
        """
        saving = self._saver.saving(_checked_step(step), _checked_loss(loss))
        self.wait()
        snapshot = self._snapshots.take(state)

        def save() -> None:
            with saving as folder:
                write(snapshot, folder)

        BackgroundSave(f"step {step}", self._place, save)

    def wait(self) -> None:
        """Returns once this process's background save to this root, if there is one, is on the
        disk. Raises its failure."""
        wait_for(self._place.follows)

    def load(self, read: Callable[[Path], T], *, step: int | None = None) -> T:
        """What `read(folder)` returns for the newest intact checkpoint, or the newest of `step`.

        `read` may raise `RejectedError` to be given the next one.
        """
        load = Load(self._root, read, "newest" if step is None else _checked_step(step))
        self.wait()
        return load.run(self._ranks)

    def load_best(self, read: Callable[[Path], T]) -> T:
        """As `load`, for the intact checkpoint with the lowest loss."""
        self.wait()
        return Load(self._root, read, "best").run(self._ranks)

    def checkpoints(self) -> list[Checkpoint]:
        """Newest first. They have not been verified."""
        self.wait()
        found = _layout.checkpoints(self._root)
        if not found:
            refuse_broken_link(self._root)
            if lost := _staging.without_markers(self._root):
                raise lost_markers(self._root, lost)
        return found

    def pin(self, step: int) -> None:
        """Keeps the newest checkpoint of this step from being pruned."""
        refuse_to_save_on_windows()
        folder = self._of_step(step)[0].folder
        with suppress(FileExistsError):
            create(beside(folder, _layout.PINNED), synced=True)
        sync(self._root)

    def unpin(self, step: int) -> None:
        """Lets the next save prune the checkpoints of this step."""
        for checkpoint in self._of_step(step):
            beside(checkpoint.folder, _layout.PINNED).unlink(missing_ok=True)

    def _of_step(self, step: int) -> list[Checkpoint]:
        step = _checked_step(step)
        found = [checkpoint for checkpoint in self.checkpoints() if checkpoint.step == step]
        if not found:
            raise CheckpointError(f"there is no checkpoint of step {step} in {self._root}")
        return found


def verify(folder: str | os.PathLike[str]) -> list[Damage]:
    """Reads every file that the checkpoint's manifest lists. An empty list means intact.

    A read that keeps failing says nothing about the checkpoint, so its `OSError` is raised.
    """
    return damage_in(location(folder))


def _checked_step(step: int) -> int:
    try:
        number = int(operator.index(step))
    except TypeError:
        raise TypeError(f"step must be a whole number, not {step!r}") from None
    if not 0 <= number <= _MAX_STEP:
        raise ValueError(f"step must be from 0 to {_MAX_STEP}, not {step}")
    return number


def _checked_loss(loss: SupportsFloat | None) -> float | None:
    """A run that has diverged can still save, and is never the best."""
    return float(loss) if loss is not None and math.isfinite(loss) else None
