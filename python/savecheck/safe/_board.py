"""Joins ranks through the key-value store of `torch.distributed`.

Unlike a collective, that works on any thread, cannot get in the way of the training's own
collectives, and lets a rank give up on the others.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ._team import Message, Team, polls, torch_distributed

# The store takes no value over 8 MiB.
_PIECE = 4 << 20
_SECONDS_TO_LEAVE = 10.0


def board(name: str, count: int) -> Any:
    """The keys under this name, or `None` unless this process is in a group of so many ranks."""
    dist = torch_distributed()
    if not dist or dist.get_world_size() < count:
        return None
    return dist.PrefixStore(f"savecheck/{name}", dist.distributed_c10d._get_default_store())


def meet(keys: Any, count: int, seconds: float) -> str | None:
    """A name for this meeting, which all agree on. `None` if a rank has given up on the others."""
    with suppress(RuntimeError):  # The store has gone with the rank that hosted it.
        names = (f"meeting-{number}" for number in itertools.count())
        meeting = next(name for name in names if not keys.check([name]))
        has_all = keys.add(f"{meeting}/arrivals", 1) == count
        if not has_all:
            _appears(keys, meeting, seconds)
        if keys.compare_set(meeting, "", "held" if has_all else "off") == b"held":
            return meeting
    return None


def agrees_with_the_first(keys: Any, rank: int, text: str) -> bool:
    """For ranks that have missed each other. The n-th calls of all ranks are compared."""
    with suppress(RuntimeError):
        turn = keys.add(f"turns-of-{rank}", 1)
        return bool(keys.compare_set(f"turn-{turn}", "", text) == text.encode())
    return True


def _appears(keys: Any, key: str, seconds: float) -> bool:
    """The store's own `wait` would block the other threads that use it."""
    return any(keys.check([key]) for _ in polls(seconds))


@contextmanager
def board_team(keys: Any, name: str, rank: int, count: int, timeout: float) -> Iterator[Team]:
    team = _BoardTeam(keys, name, rank, count, timeout)
    try:
        yield team
    finally:
        with suppress(RuntimeError):  # The store has gone with a rank that died.
            team.leave()


class _BoardTeam(Team):
    def __init__(self, keys: Any, name: str, rank: int, count: int, timeout: float) -> None:
        self.rank, self.count = rank, count
        self._keys, self._name, self._timeout = keys, name, timeout
        self._round = 0
        self._written: list[str] = []

    def _put(self, slot: int | str, message: Message) -> list[str]:
        key, text = f"{self._name}/{self._round}/{slot}", json.dumps(message)
        pieces = {f"{key}/{at}": text[at : at + _PIECE] for at in range(0, len(text), _PIECE)}
        for name, value in {**pieces, key: json.dumps(list(pieces))}.items():
            self._keys.set(name, value)
        return [key, *pieces]

    def _take(self, slot: int | str, rank: int, seconds: float) -> Message:
        key = f"{self._name}/{self._round}/{slot}"
        if not _appears(self._keys, key, seconds):
            return {"error": f"rank {rank} did not answer within {seconds:g} s", "silent": True}
        pieces = json.loads(self._keys.get(key))
        self._written += [key, *pieces]
        return dict(json.loads(b"".join(map(self._keys.get, pieces))))

    def _gather(self, report: Message) -> list[Message]:
        if self.rank != 0:
            self._put(self.rank, report)
            return []
        reports = [report]
        while len(reports) < self.count and not reports[-1].get("silent"):
            reports.append(self._take(len(reports), len(reports), self._timeout))
        return reports

    def _broadcast(self, answer: Message) -> Message:
        if self.rank == 0:
            self._written += self._put("answer", answer)
        else:
            answer = self._take("answer", 0, 2 * self._timeout)
        self._round += 1
        return answer

    def leave(self) -> None:
        """Rank 0 may host the store, so it stays until the others have read its last answer."""
        left = f"{self._name}/left"
        if self.rank != 0:
            self._keys.add(left, 1)
        elif any(self._keys.add(left, 0) == self.count - 1 for _ in polls(_SECONDS_TO_LEAVE)):
            for key in (*self._written, left):
                self._keys.delete_key(key)
