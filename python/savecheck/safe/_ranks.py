"""Joins the ranks of one save through the store's folder, with no other channel.

Each rank writes into a folder of its own. Rank 0 claims the others' folders before anyone writes,
so a part left by an earlier attempt at the same step can never be taken for a part of this one.
It then moves their files into its own folder, commits, and tells them.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import _manifest, _staging
from ._errors import CheckpointError
from ._manifest import Entry

# What a follower's staging folder holds, besides the manifest of its part.
_FILES, _LEADER, _READY, _COMMITTED = "files", "leader", "ready", "committed"


@dataclass(frozen=True)
class Ranks:
    """This process is `rank` of the `count` that make each checkpoint together.

    `job` is any text that these ranks share and another job in the same folder does not.
    `timeout` is how many seconds a rank waits for the others.
    """

    rank: int
    count: int
    job: str
    timeout: float = 1800.0

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.count:
            raise ValueError(f"rank must be from 0 to count - 1, not {self.rank} of {self.count}")
        if not self.timeout > 0:
            raise ValueError(f"timeout must be above 0 seconds, not {self.timeout}")


def label(ranks: Ranks, step: int, rank: int) -> str:
    """How the staging folder of one rank of this save begins."""
    save = hashlib.sha256(ascii((ranks.job, ranks.count, step)).encode()).hexdigest()[:12]
    return f"{save}-rank{rank}-"


def _polls(ranks: Ranks) -> Iterator[None]:
    """Yields until the timeout, less and less often."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < ranks.timeout:
        yield
        time.sleep(min(0.002 + waited / 20, 0.5))
    yield


def _await_mark(ranks: Ranks, folder: Path, mark: str, owner: Path, owner_rank: int) -> None:
    """Waits for the rank that stages in `owner` to leave a mark in `folder`."""
    for _ in _polls(ranks):
        # In this order, or a rank could leave its mark and exit between the two looks.
        dead = _staging.is_dead(owner)
        # Listing makes an NFS client look again, where a lookup may come from its cache.
        with suppress(FileNotFoundError):
            if mark in os.listdir(folder):
                return
        if dead:
            raise CheckpointError(f"rank {owner_rank} failed or died during the save")
    raise CheckpointError(f"rank {owner_rank} did not finish within {ranks.timeout:g} s")


class Leader:
    """Rank 0, which may have no followers."""

    def __init__(self, ranks: Ranks, step: int, staged: Path) -> None:
        self._ranks = ranks
        self._staged = staged
        self._followers: dict[int, Path] = {}
        absent = {label(ranks, step, rank): rank for rank in range(1, ranks.count)}
        for _ in _polls(ranks):
            if absent:
                self._claim_arrivals(absent)
            if not absent:
                return
        missing = ", ".join(map(str, absent.values()))
        raise CheckpointError(
            f"rank {missing} did not start saving step {step} within {ranks.timeout:g} s"
        )

    def _claim_arrivals(self, absent: dict[str, int]) -> None:
        root = self._staged.parent
        for name in sorted(os.listdir(root)):
            start = name.removeprefix(_staging.PREFIX).rpartition("-")[0] + "-"
            folder = root / name
            if start in absent and folder.is_dir() and not _staging.is_dead(folder):
                with suppress(FileExistsError, FileNotFoundError):
                    (folder / _LEADER).symlink_to(self._staged.name)
                    self._followers[absent.pop(start)] = folder

    def gather(self, own: list[Entry]) -> list[Entry]:
        """Moves every follower's files into this rank's folder, and describes the whole."""
        entries = {entry.name: entry for entry in own}
        for rank, folder in sorted(self._followers.items()):
            _await_mark(self._ranks, folder, _READY, folder, rank)
            for entry in _manifest.read(folder):
                if entry.name not in entries:
                    entries[entry.name] = entry
                    target = self._staged / entry.name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    (folder / _FILES / entry.name).rename(target)
                elif entries[entry.name] != entry:
                    raise CheckpointError(
                        f"rank {rank} and a lower rank wrote different files named {entry.name!r}"
                    )
        return list(entries.values())

    def announce_commit(self) -> None:
        for folder in self._followers.values():
            (folder / _COMMITTED).mkdir()


class Follower:
    """Any rank but 0."""

    def __init__(self, ranks: Ranks, step: int, staged: Path) -> None:
        self._ranks = ranks
        self._step = step
        self._staged = staged
        self.folder = staged / _FILES
        self.folder.mkdir()
        if not any(_LEADER in os.listdir(staged) for _ in _polls(ranks)):
            raise CheckpointError(
                f"rank 0 did not start saving step {step} within {ranks.timeout:g} s"
            )
        self._leader = staged.parent / os.readlink(staged / _LEADER)

    def hand_over(self, entries: list[Entry]) -> None:
        """Returns once the whole checkpoint is on the disk."""
        _manifest.write(self._staged, self._step, entries)
        (self._staged / _READY).mkdir()
        _await_mark(self._ranks, self._staged, _COMMITTED, self._leader, 0)
