"""Runs savecheck from a test.

from savecheck.testing import check

def test_checkpoints_survive_faults():
    check("tests/workload.py", faults=["enospc", "kill"])
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

__all__ = ["CannotRun", "Result", "check", "run"]

_File = Union[str, "os.PathLike[str]"]
_Option = Union[_File, bool, int, float, Sequence[_File], None]
_MISUSE = 2


class CannotRun(RuntimeError):
    """savecheck judged nothing: the call, the workload or the host is at fault."""


@dataclass(frozen=True)
class Result:
    """One `savecheck run` that judged every scenario."""

    #: 0 if every required guarantee held, 1 if one is broken, 3 if there is no verdict.
    status: int
    #: What the command printed.
    output: str = field(repr=False)
    #: The content of `report.json`.
    report: dict[str, Any] = field(repr=False)


def run(*files: _File, **options: _Option) -> Result:
    """Runs `savecheck run` on Python files and scenario files, and returns whatever it found.

    `job=["python", "train.py", "{dir}"]` judges a job in their place.

    Each option is a flag, with `_` for `-`. Python files run under this interpreter. Unless `out`
    is given, the reports go to a temp folder, which is kept only if there are findings to replay.
    """
    __tracebackhide__ = True
    given = options.pop("out", None)
    out = Path(tempfile.mkdtemp(prefix="savecheck-") if given is None else _text(given))
    has_findings = False
    try:
        result = _run(files, {**options, "out": out}, out / "report.json")
        has_findings = any(scenario["findings"] for scenario in result.report["scenarios"])
        return result
    finally:
        if given is None and not has_findings:
            shutil.rmtree(out)


def check(*files: _File, **options: _Option) -> Result:
    """As `run`, but fails the test, with the explanation, unless every required guarantee held."""
    __tracebackhide__ = True
    result = run(*files, **options)
    if result.status != 0:
        verdict = "a required guarantee is broken" if result.status == 1 else "there is no verdict"
        raise AssertionError(f"savecheck: {verdict}\n{result.output}")
    return result


def _run(files: Sequence[_File], options: dict[str, _Option], report_file: Path) -> Result:
    __tracebackhide__ = True
    flags = [
        f"--{name.replace('_', '-')}={text}"
        for name, value in options.items()
        if value is not None
        for text in _values(name, value)
    ]
    # Through PATH and not `--python`, so that a scenario file's own `python` still counts.
    path = [os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
    before = _identity(report_file)
    done = subprocess.run(
        [_command(), "run", *flags, "--", *map(_text, files)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "PATH": os.pathsep.join(path)},
        check=False,
    )
    output = done.stdout.decode(errors="backslashreplace")
    if done.returncode != _MISUSE and _identity(report_file) not in (None, before):
        report = json.loads(report_file.read_bytes())
        if not report.get("errors"):
            return Result(done.returncode, output, report)
    raise CannotRun(f"savecheck exited with status {done.returncode}\n{output}")


def _identity(file: Path) -> tuple[int, int] | None:
    """Tells this run's report from one that an earlier run left."""
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


def _values(name: str, value: _Option) -> list[str]:
    """A job can be a list of words, and a repeatable option a list. Other lists are of names."""
    if name not in ("job", "result", "checkpoints", "allow_write") or not isinstance(
        value, (list, tuple)
    ):
        return [_text(value)]
    words = [_text(word) for word in value]
    return [shlex.join(words)] if name == "job" else words


def _text(value: _Option) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (str, os.PathLike)):
        return os.fspath(value)
    return ",".join(map(_text, value)) if isinstance(value, Sequence) else str(value)


def _command() -> str:
    named = os.environ.get("SAVECHECK_BIN")
    beside = shutil.which("savecheck", path=sysconfig.get_path("scripts"))
    found = shutil.which(named) if named else beside or shutil.which("savecheck")
    if found is None:
        raise CannotRun(
            f"SAVECHECK_BIN is {named}, which is not a program"
            if named
            else "cannot find the `savecheck` command: install it, or name it in SAVECHECK_BIN"
        )
    return found
