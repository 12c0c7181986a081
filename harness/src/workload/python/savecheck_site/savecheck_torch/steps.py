"""Tells savecheck of each step that an optimizer takes, and of the state at that step."""

from __future__ import annotations

import json
import os
import sys
import time
from types import FrameType
from typing import Any

from savecheck_torch.calls import Calls, is_watchable
from savecheck_torch.state import Snapshot, parameters

#: The distributed checkpoint's function that takes a step at a rate of 0, to make the state exist.
MAKES_STATE = "_init_optim_state"
#: After so many bytes a process only says that it has stopped telling.
MOST_BYTES = 64 << 20
UNSEEN = {"unseen": ["weights", "buffers", "optimizer", "learning-rate", "random", "data"]}


class Steps:
    def __init__(self) -> None:
        self.calls = Calls()
        #: The optimizers inside `step`. A subclass that calls its parent's runs the hooks twice.
        self._begun: dict[int, Snapshot | None] = {}
        self._stepped: set[int] = set()
        self._began = self._told = 0

    def before(self, optimizer: Any) -> None:
        if _only_makes_state():
            return
        self._begun[id(optimizer)] = None
        if self._told < MOST_BYTES and is_watchable():
            self._begun[id(optimizer)] = Snapshot(optimizer, self.calls)

    def after(self, optimizer: Any) -> None:
        if id(optimizer) not in self._begun:
            return
        snapshot, name = self._begun.pop(id(optimizer)), _name(optimizer)
        if folder := os.environ.get("SAVECHECK_STATES"):
            weights = set(map(id, parameters(optimizer)))
            step = {"optimizer": name, "is_first": not weights & self._stepped}
            self._stepped |= weights
            try:
                step.update(snapshot.end() if snapshot else UNSEEN)
            except Exception:
                step.update(UNSEEN)
            self._tell_state(folder, json.dumps(step).encode() + b"\n")
        if (path := os.environ.get("SAVECHECK_STEPS")) and _rank() == 0:
            _tell_step(path, name)

    def _tell_state(self, folder: str, line: bytes) -> None:
        self._began = self._began or time.monotonic_ns()
        self._told += len(line)
        try:
            with open(f"{folder}/{_rank()} {self._began}", "ab") as file:
                file.write(line)
        except FileNotFoundError:
            return  # Nobody listens to a command that sets the job up, or reads its result.


def _tell_step(path: str, name: str) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return
    os.set_blocking(pipe, True)
    os.write(pipe, name.encode() + b"\n")
    os.close(pipe)


def _name(optimizer: Any) -> str:
    """The same in every process, and seldom for two optimizers of one job."""
    shapes = tuple(tuple(weight.shape) for weight in parameters(optimizer))
    return f"{type(optimizer).__name__} {hash(shapes)}"


def _rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "0")
    return int(rank) if rank.isdigit() else 0


def _only_makes_state() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != MAKES_STATE:
        frame = frame.f_back
    return frame is not None
