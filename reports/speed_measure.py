"""Times savecheck and other commands, for the parts of the speed benchmark."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "reports/speed_workloads"


class Row(NamedTuple):
    what: str
    figure: str
    target: str
    met: bool | None
    basis: str


def at_most(what: str, value: float, most: float, unit: str, basis: str) -> Row:
    digits = 0 if value >= 100 else 1
    return Row(what, f"{value:.{digits}f}{unit}", f"at most {most}{unit}", value <= most, basis)


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    coverage: dict[str, int]
    reported_seconds: float


def timed(command: list[Any], folder: str) -> tuple[float, float]:
    """Seconds and peak MiB."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in (0, 1):
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def python(script: str, arguments: str) -> str:
    return f"{shlex.join([sys.executable, '-S', str(WORKLOADS / script)])} {arguments}"


class Timer:
    def __init__(self, program: Path) -> None:
        self.program = program

    def run(self, workload: list[Any], flags: str = "", verb: str = "run") -> Run:
        with tempfile.TemporaryDirectory() as folder:
            command = [self.program, verb, "--backend", "fuse", *workload, *flags.split()]
            seconds, peak = timed(command, folder)
            report = json.loads(Path(folder, "savecheck-out/report.json").read_text())
        scenario = report["scenarios"][0]
        return Run(seconds, peak, scenario["coverage"], scenario["seconds"])

    def file(self, name: str, flags: str = "") -> Run:
        return self.run([WORKLOADS / name, "--python", sys.executable], flags)

    def commands(self, save: str, load: str, flags: str) -> Run:
        return self.run(["--save", save, "--load", load], flags)
