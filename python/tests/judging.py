"""Runs the savecheck command on real libraries, and reads its report."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = ROOT / "scenarios/libraries"
INCIDENTS = ROOT / "scenarios/incidents"
COMMAND = Path(os.environ.get("SAVECHECK_BIN", ROOT / "target/debug/savecheck")).resolve()
ENV = {**os.environ, "PYTHONPATH": str(ROOT / "python")}


def call(*argv: object) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([str(a) for a in argv], env=ENV, capture_output=True, text=True)


@dataclass
class Judged:
    report: Json

    @property
    def broken(self) -> set[str]:
        return {name for name, status in self.report["guarantees"].items() if status == "broken"}

    @property
    def passed(self) -> bool:
        return bool(self.report["verdict"] == "pass")

    def family(self, fault: str) -> Json:
        families: list[Json] = self.report["families"]
        return next(family for family in families if family["fault"] == fault)

    def outcomes(self, fault: str) -> set[tuple[str, str]]:
        """Each pair of what the save and the load came to."""
        return {(outcome["save"], outcome["load"]) for outcome in self.family(fault)["outcomes"]}

    def messages(self, fault: str, side: str) -> str:
        """What the `save` or the `load` said in the trials of a family."""
        findings = [finding for finding in self.report["findings"] if finding["fault"] == fault]
        return "\n".join(t[f"{side}_message"] for t in self.family(fault)["outcomes"] + findings)

    def finding(self, **wanted: str) -> Json:
        found: list[Json] = [f for f in self.report["findings"] if wanted.items() <= f.items()]
        assert found, f"no finding has {wanted}: {[f['summary'] for f in self.report['findings']]}"
        return found[0]


def judge(out: Path, *args: object, command: str = "run") -> Judged:
    # On a busy host a fresh process can need more than the default timeout for its imports.
    flags = ["--python", sys.executable, "--depth=quick", "--timeout=300", "--out", out]
    ran = call(COMMAND, *command.split(), *args, *flags)
    assert ran.returncode in (0, 1), ran.stdout + ran.stderr
    judged = Judged(json.loads((out / "report.json").read_text())["scenarios"][0])
    assert judged.passed == (ran.returncode == 0)
    assert not [f["summary"] for f in judged.report["findings"] if f["cause"] == "unknown"]
    return judged


def extract(finding: Json, folder: Path) -> Path:
    """Replays a finding, which must still fail, and gives the folder that it leaves."""
    ran = call("sh", "-c", finding["replay"] + ' --extract "$0"', folder)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    return folder


def changes(finding: Json) -> dict[str, str]:
    """How each key of a wrong load differs."""
    return {difference["key"]: difference["how"] for difference in finding["differences"]}
