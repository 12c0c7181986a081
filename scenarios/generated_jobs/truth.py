"""Whether a generated job loses work or goes wrong under real signals, in a real folder."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import disk
from blueprint import Blueprint
from training import Training

Strikes = dict[int, int]


@dataclass
class Run:
    succeeded: bool
    #: The numbers that it has told of, by event.
    told: dict[str, list[int]]


def _run(job: Blueprint, folder: Path, strikes: Strikes) -> Run:
    ours, theirs = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            os.setpgid(0, 0)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            disk.strikes, disk.witness = strikes, theirs
            status = Training(job, folder).run()
        finally:
            os._exit(status)
    os.close(theirs)
    told: dict[str, list[int]] = {"struck": [], "saved": [], "working": []}
    with open(ours) as lines:
        for event, number in map(str.split, lines):
            told[event].append(int(number))
    return Run(os.waitpid(child, 0)[1] == 0, told)


def _result(job: Blueprint, folder: Path) -> dict[str, bytes]:
    path = folder / job.subfolder / job.result
    return {it.name: it.read_bytes() for it in [path, *path.glob("*")] if it.is_file()}


def _trial(
    job: Blueprint, right: dict[str, bytes], row: list[Strikes], folder: Path
) -> bool | None:
    """Whether a restart after this row of struck runs is sound. `None` if a signal was not sent."""
    shutil.rmtree(folder, ignore_errors=True)
    promised = 0
    for strikes in row:
        run = _run(job, folder, strikes)
        if len(run.told["struck"]) < len(strikes):
            return None
        promised = max([promised, *run.told["saved"]])
    restart = _run(job, folder, {})
    goes_back = any(step <= promised for step in restart.told["working"])
    return restart.succeeded and not goes_back and _result(job, folder) == right


def _outcomes(job: Blueprint, folder: Path) -> Iterator[bool]:
    if not _run(job, folder, {}).succeeded:
        raise RuntimeError(f"{job} fails without any fault")
    right = _result(job, folder)

    def each_moment(earlier: list[Strikes], first: Strikes, sent: int) -> Iterator[bool]:
        for moment in count(max(first, default=0) + 1):
            outcome = _trial(job, right, [*earlier, {**first, moment: sent}], folder)
            if outcome is None:
                return
            yield outcome

    kills = list(each_moment([], {}, signal.SIGKILL))
    yield from kills
    middle = len(kills) * 3 // 5
    first = signal.SIGTERM if job.when == "signal" else signal.SIGKILL
    yield from each_moment([{middle: first}], {}, signal.SIGKILL)
    if job.handler != "nothing":
        yield from each_moment([], {}, signal.SIGTERM)
        for moment in range(middle - 4, middle + 2, 2):
            yield from each_moment([], {moment: signal.SIGTERM}, signal.SIGKILL)
    # Some flaws show only beside the checkpoint that a handler has saved at one step.
    for moment in range(1, len(kills), 2) if job.flaw and job.handler == "saves" else []:
        yield from each_moment([{moment: signal.SIGTERM}], {}, signal.SIGKILL)


def is_sound(job: Blueprint) -> bool:
    """Kills it and one restart at each moment, and sends SIGTERM, also with a kill after it."""
    with tempfile.TemporaryDirectory() as top:
        return all(_outcomes(job, Path(top, "folder")))
