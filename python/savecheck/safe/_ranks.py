"""Joins ranks through the store's folder, with no other channel.

Each rank has a staging folder. A follower, which is any rank but 0, and rank 0 take turns to leave
numbered messages in the follower's. A message is a file that is written once and found by listing,
which is all that NFS and bucket mounts promise. In round 0, rank 0 claims each folder that looks
like a follower's. Only a live follower answers, so what an earlier attempt left is never taken for
a part of this one.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from . import _staging
from ._disk import create, is_listed, names_in, patiently
from ._errors import CheckpointError
from ._staging import Lock
from ._team import Message, Team, polls

_UP, _DOWN = "to-leader", "to-follower"
_SECONDS_TO_LEAVE = 10.0
_RESTART_COUNTS = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")


def _attempt() -> str:
    """A job keeps its id when it is restarted, and a rank from before may still be waiting."""
    counts = ((name, os.environ.get(name) or "0") for name in _RESTART_COUNTS)
    return ", ".join(f"{name}={count}" for name, count in counts if count != "0")


@dataclass(frozen=True)
class Ranks:
    """This process is `rank` of the `count` that save and load each checkpoint together.

    `job` is any text that these ranks share and another job in the same folder does not. The
    restart counts of Slurm and torchrun are added to it.
    `timeout` is how many seconds a rank waits for the others.
    """

    rank: int
    count: int
    job: str
    timeout: float = 1800.0
    attempt: str = field(init=False, default_factory=_attempt)

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.count:
            raise ValueError(f"rank must be from 0 to count - 1, not {self.rank} of {self.count}")
        if not self.timeout > 0:
            raise ValueError(f"timeout must be above 0 seconds, not {self.timeout}")


class Meeting(NamedTuple):
    """One save or load by some ranks. `purpose` goes on from "start", as in "saving step 7"."""

    ranks: Ranks
    purpose: str

    def label(self, rank: int | str) -> str:
        """How the staging folder of one rank begins."""
        identity = ascii((self.ranks.job, self.ranks.attempt, self.ranks.count, self.purpose))
        return f"{hashlib.sha256(identity.encode()).hexdigest()[:12]}-rank{rank}-"

    def arrival(self, folder: Path) -> int | None:
        """The rank, if this is a follower's folder that no leader has claimed."""
        rank = folder.name.partition("-rank")[2].partition("-")[0]
        if not folder.name.startswith(_staging.PREFIX + self.label(rank)) or rank == "0":
            return None
        return None if is_listed(folder / f"0-{_DOWN}") else int(rank)

    def absence(self, ranks: object, seconds: float) -> str:
        attempt = f", in the attempt with {self.ranks.attempt}" if self.ranks.attempt else ""
        return f"rank {ranks} did not start {self.purpose} within {seconds:g} s{attempt}"

    @contextmanager
    def joined(self, staged: Path, seconds: float) -> Iterator[Team]:
        """Waits for so many seconds for every rank to come."""
        if self.ranks.count == 1:
            yield Team()
        elif self.ranks.rank == 0:
            leader = _Leader(self, staged, seconds)
            yield leader
            leader.see_off()
        else:
            yield _Follower(self, staged, seconds)


class _Peer(NamedTuple):
    rank: int
    folder: Path
    #: Whether its lock was seen from here. If not, a free lock says nothing about it.
    lock_reaches: bool

    def has_left(self) -> bool:
        lock = _staging.probe(self.folder)
        return lock is Lock.GONE or (lock is Lock.FREE and self.lock_reaches)

    def died(self) -> Message:
        return {"error": f"rank {self.rank} failed or died", "silent": True}

    def wait_for(self, path: Path, seconds: float) -> Message:
        for _ in polls(seconds):
            # In this order, or a rank could leave its message and exit between the two looks.
            has_left = self.has_left()
            if (message := _read(path)) is not None:
                return message
            if has_left:
                return self.died()
        return {"error": f"rank {self.rank} did not answer within {seconds:g} s", "silent": True}


def _write(path: Path, message: Message) -> None:
    create(path, json.dumps(message).encode())


def _read(path: Path) -> Message | None:
    """`None` until the message is whole. Mountpoint refuses to open a file that it is writing."""
    with suppress(ValueError, FileNotFoundError, PermissionError):
        if is_listed(path):
            return dict(json.loads(patiently(path.read_bytes)))
    return None


class _Leader(Team):
    def __init__(self, meeting: Meeting, staged: Path, seconds: float) -> None:
        self.count = meeting.ranks.count
        self._timeout = meeting.ranks.timeout
        self._round = 1
        self._followers: dict[int, _Peer] = {}
        answer = self._admit(meeting, staged, seconds)
        self._broadcast(answer)
        if answer:
            raise CheckpointError(answer["error"])

    def _admit(self, meeting: Meeting, staged: Path, seconds: float) -> Message:
        """Returns an error, or nothing once every follower has answered its claim."""
        claimed: dict[Path, _Peer] = {}
        for _ in polls(seconds):
            for name in names_in(staged.parent):
                folder = staged.parent / name.removesuffix(_staging.LOCK_SUFFIX)
                rank = None if folder in claimed else meeting.arrival(folder)
                if rank and is_listed(folder / f"0-{_UP}"):
                    peer = _Peer(rank, folder, _staging.probe(folder) is Lock.HELD)
                    claim = {"leader": staged.name, "lock_reaches": peer.lock_reaches}
                    with suppress(FileExistsError, FileNotFoundError):
                        _write(folder / f"0-{_DOWN}", claim)
                        claimed[folder] = peer
            for peer in claimed.values():
                if peer.rank not in self._followers:
                    if _read(peer.folder / f"1-{_UP}") == {"leader": staged.name}:
                        self._followers[peer.rank] = peer
                    elif peer.lock_reaches and peer.has_left():
                        return peer.died()
            if len(self._followers) == self.count - 1:
                return {}
        absent = (str(rank) for rank in range(1, self.count) if rank not in self._followers)
        return {"error": meeting.absence(", ".join(absent), seconds)}

    def _gather(self, report: Message) -> list[Message]:
        reports = [report]
        for _, peer in sorted(self._followers.items()):
            reports.append(peer.wait_for(peer.folder / f"{self._round}-{_UP}", self._timeout))
            # The rest may be waiting for that rank, in a collective of their own.
            if reports[-1].get("silent"):
                break
        return reports

    def _broadcast(self, answer: Message) -> Message:
        for peer in self._followers.values():
            path = peer.folder / f"{self._round}-{_DOWN}"
            if "error" not in answer:
                _write(path, answer)
            elif not peer.has_left():
                with suppress(OSError):  # It learns of the failure anyway, when this rank leaves.
                    _write(path, answer)
        self._round += 1
        return answer

    def see_off(self) -> None:
        """The next sweep could take the last message from a follower that no lock protects."""
        exposed = [peer for peer in self._followers.values() if not peer.lock_reaches]
        for _ in polls(min(self._timeout, _SECONDS_TO_LEAVE)):
            exposed = [peer for peer in exposed if not peer.has_left()]
            if not exposed:
                return


class _Follower(Team):
    def __init__(self, meeting: Meeting, staged: Path, seconds: float) -> None:
        self.rank, self.count = meeting.ranks.rank, meeting.ranks.count
        self._timeout = meeting.ranks.timeout
        self._staged = staged
        self._round = 0
        self._gather({})
        claims = (_read(staged / f"0-{_DOWN}") for _ in polls(seconds))
        claim = next(filter(None, claims), None)
        if claim is None:
            raise CheckpointError(meeting.absence(0, seconds))
        names_in(staged.parent)  # An NFS client then knows of the leader's lock file.
        self._leader = _Peer(0, staged.parent / claim["leader"], claim["lock_reaches"])
        self._round = 1
        self._gather({"leader": claim["leader"]})
        if answer := self._broadcast({}):
            raise CheckpointError(answer["error"])

    def _gather(self, report: Message) -> list[Message]:
        _write(self._staged / f"{self._round}-{_UP}", report)
        return []

    def _broadcast(self, answer: Message) -> Message:
        # Rank 0 may itself be waiting, and it knows for whom.
        seconds = 2 * self._timeout
        answer = self._leader.wait_for(self._staged / f"{self._round}-{_DOWN}", seconds)
        self._round += 1
        return answer
