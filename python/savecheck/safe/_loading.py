"""One load: the ranks choose a checkpoint, verify a share of it each, and read it."""

from __future__ import annotations

import re
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, Union

from . import _layout, _manifest, _staging
from ._board import agrees_with_the_first, board, board_team, meet
from ._disk import make_folder, names_in, refuse_broken_link
from ._errors import (
    AllDamagedError,
    CheckpointError,
    DamagedCheckpointWarning,
    ForeignCheckpointError,
    NoCheckpointError,
    RejectedError,
    log,
)
from ._prune import suspect
from ._ranks import Meeting, Ranks
from ._team import Team
from ._verify import printable, readable, verify_share

T = TypeVar("T")

#: A step, or the order in which to try them all.
Choice = Union[int, Literal["newest", "best"]]
#: What is wrong with a checkpoint. `None` means that a rival has pruned it.
Objections = Union[list[str], None]

# Each further attempt means that a rival has committed meanwhile.
_ATTEMPTS = 100
_SECONDS_TO_MEET = 30.0
_CALLER = 4
_WEIGHTS = r"\.(ckpt|pt|pth|safetensors|bin|distcp|npz|msgpack|keras|h5)"
_CHECKPOINT = re.compile(
    rf"(.*[^a-z])?(checkpoint|ckpt|step|epoch|iter)[-_=]?[0-9]+(.*{_WEIGHTS})?"
    rf"|.*\.ckpt|\.metadata|{re.escape(_manifest.NAME)}",
    re.IGNORECASE,
)
_PERHAPS_CHECKPOINT = re.compile(rf"[0-9]+|.*{_WEIGHTS}|checkpoints?", re.IGNORECASE)


class Load(Generic[T]):
    def __init__(self, root: Path, read: Callable[[Path], T], choice: Choice) -> None:
        self._root, self._read, self._choice = root, read, choice
        self._team = Team()
        self._may_reject = True
        self._copy = ExitStack()

    def run(self, ranks: Ranks) -> T:
        with ExitStack() as stack, self._copy:
            if ranks.count == 1:
                return self._search()
            meeting = Meeting(ranks, f"loading ({self._choice})")
            keys = board(meeting.label(0), ranks.count)
            before = self._newest_if_readable()
            self._join(stack, meeting, keys)
            loaded = self._search()
            if self._team.count == 1 and not self._is_unchanged(before, keys, ranks.rank):
                raise CheckpointError(
                    f"rank {ranks.rank} could not meet the others, and a save to {self._root} has "
                    "ended meanwhile, so they may have loaded another checkpoint"
                )
            return loaded

    def _is_unchanged(self, before: list[_layout.Slot] | None, keys: Any, rank: int) -> bool:
        """Since this rank began, and since the first rank did if there is a way to know."""
        if keys is not None and not agrees_with_the_first(keys, rank, ascii(before)):
            return False
        return self._committed()[:1] == before

    def _newest_if_readable(self) -> list[_layout.Slot] | None:
        """An error must not keep this rank from the meeting, where all would hear of it."""
        with suppress(OSError):
            return self._committed()[:1]
        return None

    def _join(self, stack: ExitStack, meeting: Meeting, keys: Any) -> None:
        """A rank that is left alone still makes the same choice as any other would, since only
        damage on the disk makes it fall back. So a full or read-only store loads too."""
        ranks = meeting.ranks
        seconds = min(ranks.timeout, _SECONDS_TO_MEET)
        # A rank that cannot write has to outwait those that look for it in the store.
        deadline = time.monotonic() + 2 * seconds
        try:
            with ExitStack() as attempt:
                make_folder(self._root)
                staging = _staging.staging(self._root, meeting.label(ranks.rank), is_small=True)
                joined = meeting.joined(attempt.enter_context(staging), seconds)
                self._team = attempt.enter_context(joined)
                stack.push(attempt.pop_all())
        except (OSError, CheckpointError) as error:
            if keys is not None and (name := meet(keys, ranks.count, deadline - time.monotonic())):
                team = board_team(keys, name, ranks.rank, ranks.count, ranks.timeout)
                self._team = stack.enter_context(team)
            else:
                log.warning("rank %d verifies and loads by itself, because: %s", ranks.rank, error)
                self._may_reject = False

    def _search(self) -> T:
        for _ in range(_ATTEMPTS):
            listed = self._team.lead(self._candidates)
            passed_over: list[str] = []
            for name in listed:
                objections = self._ask(self._verify, name)
                if objections == []:
                    objections = self._ask(self._try_reader, name)
                if objections is None:
                    break
                if not objections:
                    if passed_over:
                        details = "; ".join(passed_over)
                        message = f"loaded {self._root / name}, and passed over: {details}"
                        warnings.warn(message, DamagedCheckpointWarning, stacklevel=_CALLER)
                    return self._loaded
                passed_over += objections
                if self._team.rank == 0:
                    suspect(self._root / name)
            else:
                if self._team.lead(self._candidates) == listed:
                    raise self._none_loads(passed_over)
        raise CheckpointError(f"checkpoints in {self._root} are pruned faster than they load")

    def _committed(self) -> list[_layout.Slot]:
        return _layout.committed(names_in(self._root))

    def _candidates(self) -> list[str]:
        if self._choice == "best":
            return [each.folder.name for each in _layout.by_loss(_layout.checkpoints(self._root))]
        return [slot.name for slot in self._committed() if self._choice in ("newest", slot.step)]

    def _ask(self, check: Callable[[str], list[str]], name: str) -> Objections:
        """Every rank's objections."""

        def is_there() -> bool:
            return any(slot.name == name for slot in self._committed())

        def own() -> Objections:
            try:
                objections = check(name)
            except Exception:
                if is_there():
                    raise
                return None
            # A reader that lists its folder sees no error when files are pruned from it.
            return objections if is_there() else None

        def join(each: list[Objections]) -> Objections:
            if None in each:
                return None
            return list(dict.fromkeys(text for texts in each for text in texts or []))

        return self._team.agree(own, join)

    def _verify(self, name: str) -> list[str]:
        self._copy.close()
        self._folder = self._copy.enter_context(readable(self._root / name))
        # A rank that has a copy of its own must verify all of that.
        team = self._team if self._folder == self._root / name else Team()
        return [f"{name}/{damage}" for damage in verify_share(self._folder, team)]

    def _try_reader(self, name: str) -> list[str]:
        try:
            self._loaded = self._read(self._folder)
        except RejectedError as rejection:
            if not self._may_reject:
                raise
            return [f"{name}: rejected ({rejection})"]
        return []

    def _none_loads(self, passed_over: list[str]) -> CheckpointError:
        root = self._root
        which = {"newest": "", "best": " with a loss"}.get(
            str(self._choice), f" of step {self._choice}"
        )
        if passed_over:
            details = "; ".join(passed_over)
            return AllDamagedError(
                f"every checkpoint{which} in {root} is damaged or rejected: {details}"
            )
        self._team.lead(lambda: refuse_broken_link(root))
        if lost := self._team.lead(lambda: _staging.without_markers(root)):
            return lost_markers(root, lost)
        if which:
            return CheckpointError(f"there is no checkpoint{which} in {root}")
        surely, perhaps = self._team.lead(lambda: _foreign(root))
        if surely:
            return ForeignCheckpointError(
                f"{root} has no checkpoint of this store, but it has {surely}. Load that with its "
                "own loader and save it here, or move it away to start afresh"
            )
        if perhaps:
            message = f"{root} has no checkpoint of this store, but it has {perhaps}"
            warnings.warn(message, stacklevel=_CALLER + 1)
        return NoCheckpointError(f"there is no checkpoint in {root} yet")


def lost_markers(root: Path, names: list[str]) -> ForeignCheckpointError:
    return ForeignCheckpointError(
        f"{root} has {names[-1]} without its marker, as in a copy that left the markers out. "
        f"Copy the files *{_layout.COMMITTED} too, or move it away to start afresh"
    )


def _foreign(root: Path) -> tuple[str, str]:
    """The names that are surely another saver's checkpoints, and those that may be."""
    # A name of the store's own form is a save in progress here, or one that has just ended.
    names = [name for name in names_in(root) if not _layout.slot_of(name)]
    names = [name for name in names if not name.startswith(_staging.PREFIX)]
    surely = [name for name in names if _CHECKPOINT.fullmatch(name) or _manifest.is_in(root / name)]
    perhaps = [name for name in names if _PERHAPS_CHECKPOINT.fullmatch(name)]
    return ", ".join(map(printable, surely[-3:])), ", ".join(map(printable, perhaps[-3:]))
