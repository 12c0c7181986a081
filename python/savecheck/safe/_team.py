"""The processes that save or load together, and how they reach one answer."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ._errors import CheckpointError

T = TypeVar("T")
U = TypeVar("U")

#: It has a "value" that JSON can carry, or an "error".
Message = dict[str, Any]


def polls(seconds: float) -> Iterator[None]:
    """Yields until the time is up, less and less often."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        yield
        time.sleep(min(0.002 + waited / 20, 0.5))
    yield


class Team:
    """One process. A subclass gives several a way to talk."""

    rank = 0
    count = 1

    def _gather(self, report: Message) -> list[Message]:
        """Gives rank 0 each rank's report, in order."""
        return [report]

    def _broadcast(self, answer: Message) -> Message:
        """Gives each rank the answer of rank 0."""
        return answer

    def agree(self, work: Callable[[], T], decide: Callable[[list[T]], U]) -> U:
        """Each rank works, and gets what rank 0 decides from the results. Or else each raises."""
        failures: list[Exception] = []

        def attempt(step: Callable[[], object]) -> Message:
            try:
                return {"value": step()}
            except Exception as failure:
                failures.append(failure)
                return {"error": f"rank {self.rank} failed: {type(failure).__name__}: {failure}"}

        try:
            reports = self._gather(attempt(work))
            answer = next((report for report in reports if "error" in report), {})
            if self.rank == 0 and not answer:
                answer = attempt(lambda: decide([report["value"] for report in reports]))
            answer = self._broadcast(answer)
        except Exception as failure:
            failures.append(failure)
        if failures:
            raise failures[0]
        if "error" in answer:
            raise CheckpointError(answer["error"])
        decision: U = answer["value"]
        return decision

    def each(self, work: Callable[[], T]) -> list[T]:
        """What the work gives on each rank."""
        return self.agree(work, lambda results: results)

    def lead(self, work: Callable[[], T]) -> T:
        """What the work gives on rank 0, once every rank has come this far."""
        return self.agree(lambda: None, lambda _: work())

    def share(self, sizes: dict[str, int]) -> list[str]:
        """This rank's part of some files. Each gets about as many bytes."""
        loads = [0] * self.count
        mine = []
        for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
            rank = loads.index(min(loads))
            loads[rank] += sizes[name] + 1
            if rank == self.rank:
                mine.append(name)
        return sorted(mine)


class _ProcessGroup(Team):
    def __init__(self, dist: Any, group: Any) -> None:
        self._dist, self._group = dist, group
        self._leader = dist.get_process_group_ranks(group)[0]
        self.rank, self.count = dist.get_rank(group), dist.get_world_size(group)

    def _gather(self, report: Message) -> list[Message]:
        reports = [report] * self.count if self.rank == 0 else None
        self._dist.gather_object(report, reports, dst=self._leader, group=self._group)
        return reports or []

    def _broadcast(self, answer: Message) -> Message:
        box = [answer]
        self._dist.broadcast_object_list(box, src=self._leader, group=self._group)
        return box[0]


def torch_distributed() -> Any:
    """The module, if this process has initialised it."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def torch_team(group: Any = None) -> Team:
    """The ranks of a process group of `torch.distributed`, if this process is in one."""
    dist = torch_distributed()
    if dist and dist.get_world_size(group) > 1:
        return _ProcessGroup(dist, dist.group.WORLD if group is None else group)
    return Team()
