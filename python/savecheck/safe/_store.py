"""The store: a folder of checkpoints, each committed by one rename."""

from __future__ import annotations

import errno
import operator
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from . import _staging
from ._background import BackgroundSave
from ._errors import (
    AllDamagedError,
    CheckpointError,
    DamagedCheckpointWarning,
    NoCheckpointError,
    log,
)
from ._full_disk import reporting_full_disk
from ._ranks import Follower, Leader, Ranks, label
from ._scratch import by_way_of
from ._seal import seal_files, seal_folder, sync, sync_path_to
from ._snapshot import Snapshots
from ._verify import verify

T = TypeVar("T")

_NAME = re.compile(r"([0-9]{6,19})-step-([0-9]{1,20})")
_MAX_STEP = 2**64 - 1
# Each further attempt means that a rival has committed meanwhile.
_ATTEMPTS = 100
_ALONE = Ranks(0, 1, job="")


class Checkpoint(NamedTuple):
    serial: int
    step: int
    folder: Path


def checkpoints(root: Path) -> list[Checkpoint]:
    """Newest first. That is by order of commit, so a run can go back to an earlier step."""
    try:
        matches = [_NAME.fullmatch(name) for name in os.listdir(root)]
    except FileNotFoundError:
        return []
    found = (Checkpoint(int(m[1]), int(m[2]), root / m[0]) for m in matches if m)
    return sorted(found, reverse=True)


class Store:
    """The checkpoints in the folder `root`: the last `keep` of them, or all.

    If `root` is on a network filesystem, give a local folder as `scratch`. Writers work there.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        keep: int | None = None,
        *,
        ranks: Ranks | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> None:
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}")
        self._root = Path(root).absolute()
        self._keep = keep
        self._ranks = ranks or _ALONE
        self._scratch = None if scratch is None else Path(scratch).absolute()
        self._snapshots = Snapshots()
        self._pending: BackgroundSave | None = None

    @contextmanager
    def save(self, step: int) -> Iterator[Path]:
        """Gives an empty folder to write into. When the block ends, that is the newest checkpoint
        and is on the disk. If the block raises, nothing has changed."""
        step = _checked_step(step)
        self.wait()
        with self._saving(step) as folder:
            yield folder

    def save_in_background(self, step: int, state: T, write: Callable[[T, Path], object]) -> None:
        """Copies `state`, and returns while a thread saves it with `write(copy, folder)`.

        A failure is raised by the next call on this store. If there is none, the process exits
        with status 1.
        """
        step = _checked_step(step)
        self.wait()
        snapshot = self._snapshots.take(state)

        def save() -> None:
            with self._saving(step) as folder:
                write(snapshot, folder)

        self._pending = BackgroundSave(step, save)

    def wait(self) -> None:
        """Returns once the background save, if there is one, is on the disk. Raises its failure."""
        if self._pending:
            failure = self._pending.claim_failure()
            self._pending = None
            if failure:
                raise failure

    def load(self, read: Callable[[Path], T]) -> T:
        """What `read(folder)` returns for the newest intact checkpoint."""
        self.wait()
        for _ in range(_ATTEMPTS):
            listed = checkpoints(self._root)
            intact, damaged = _newest_intact(listed)
            if intact is None:
                if checkpoints(self._root) != listed:
                    continue
                if damaged:
                    details = "; ".join(damaged)
                    raise AllDamagedError(f"every checkpoint in {self._root} is damaged: {details}")
                raise NoCheckpointError(f"there is no checkpoint in {self._root} yet")
            try:
                loaded = read(intact)
            except Exception:
                if intact.exists():
                    raise
                continue
            # A reader that lists its folder sees no error when files are pruned from it.
            if not intact.exists():
                continue
            if damaged:
                message = f"loaded {intact}, because newer ones are damaged: {'; '.join(damaged)}"
                warnings.warn(message, DamagedCheckpointWarning, stacklevel=2)
            return loaded
        raise CheckpointError(f"checkpoints in {self._root} are pruned faster than they load")

    @contextmanager
    def _saving(self, step: int) -> Iterator[Path]:
        root, ranks = self._root, self._ranks
        with reporting_full_disk(root):
            root.mkdir(parents=True, exist_ok=True)
            if ranks.rank == 0:
                _staging.sweep(root)
            staging = _staging.staging(root, label(ranks, step, ranks.rank))
            with staging as staged, reporting_full_disk(root, probe_in=staged):
                if ranks.rank == 0:
                    yield from self._lead(step, staged)
                else:
                    follower = Follower(ranks, step, staged)
                    with by_way_of(self._scratch, follower.folder) as folder:
                        yield folder
                    follower.hand_over(seal_files(follower.folder))

    def _lead(self, step: int, staged: Path) -> Iterator[Path]:
        leader = Leader(self._ranks, step, staged)
        with by_way_of(self._scratch, staged) as folder:
            yield folder
        entries = leader.gather(seal_files(staged))
        seal_folder(staged, step, entries)
        if not _staging.lock_of(staged).exists():
            raise CheckpointError(
                f"{staged} was cleared away during the save: do locks there reach across hosts?"
            )
        earlier = self._commit(step, staged)
        leader.announce_commit()
        self._prune(earlier)

    def _commit(self, step: int, staged: Path) -> list[Checkpoint]:
        """Returns the checkpoints that came before."""
        for _ in range(_ATTEMPTS):
            earlier = checkpoints(self._root)
            if not earlier:
                sync_path_to(self._root)
            serial = earlier[0].serial + 1 if earlier else 1
            try:
                staged.rename(self._root / f"{serial:06}-step-{step}")
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    continue
                raise
            sync(self._root)
            return earlier
        raise CheckpointError(f"rivals took every name for step {step} in {self._root}")

    def _prune(self, earlier: list[Checkpoint]) -> None:
        for checkpoint in earlier[self._keep - 1 :] if self._keep else []:
            # Renamed first, so that a load finds all of it or none.
            doomed = _staging.fresh_name(self._root)
            try:
                checkpoint.folder.rename(doomed)
            except FileNotFoundError:
                continue
            except OSError as error:
                log.warning("could not prune %s: %s", checkpoint.folder, error)
                continue
            _staging.remove(doomed)


def _checked_step(step: int) -> int:
    try:
        number = int(operator.index(step))
    except TypeError:
        raise TypeError(f"step must be a whole number, not {step!r}") from None
    if not 0 <= number <= _MAX_STEP:
        raise ValueError(f"step must be from 0 to {_MAX_STEP}, not {step}")
    return number


def _newest_intact(listed: list[Checkpoint]) -> tuple[Path | None, list[str]]:
    """Also says what is wrong with each newer one."""
    damaged: list[str] = []
    for checkpoint in listed:
        damage = verify(checkpoint.folder)
        if not damage:
            return checkpoint.folder, damaged
        if not checkpoint.folder.exists():
            break  # Pruned meanwhile, so there is a newer one than any listed.
        damaged += (f"{checkpoint.folder.name}/{file}" for file in damage)
    return None, damaged
