"""Runs scenarios for the scoreboard and the field report, and puts their results into words."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tomllib

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
FIELD = ROOT / "scenarios/field"
#: What a load gave, the worst first.
FATES = {
    "wrong": "**loads wrong**",
    "hung": "hangs",
    "refused": "will not load",
    "nothing": "gone",
    "older": "an older one",
    "old": "intact",
    "new": "intact",
}


def scenario_files(folder: Path) -> list[Path]:
    """A scenario file stands for the Python file of the same name."""
    files = {file.stem: file for file in [*folder.glob("*.py"), *folder.glob("*.toml")]}
    return sorted(files.values())


def judge(file: Path, out: Path, flags: str, reuse: bool) -> Json:
    """`SAVECHECK_BIN` names the command. With `reuse`, a finished run in `out` is kept."""
    report = out / "report.json"
    if not (reuse and report.exists() and json.loads(report.read_text())["scenarios"]):
        command = os.environ.get("SAVECHECK_BIN", ROOT / "target/debug/savecheck")
        # One job, since each imports its libraries anew. On a busy host that can take a minute.
        flags += " --jobs 1 --timeout 300"
        ran = subprocess.run(
            [command, "run", file, "--out", out, *flags.split()],
            env={
                **os.environ,
                "PYTHONPATH": str(ROOT / "python"),
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            },
            capture_output=True,
            text=True,
        )
        if ran.returncode not in (0, 1, 3):
            sys.exit(f"{file.name} did not run:\n{ran.stdout}{ran.stderr}")
        print(f"judged {file.stem} ({flags})", file=sys.stderr)
    written = json.loads(report.read_text())
    return {**written["scenarios"][0], "file": file, "release": written["savecheck"]}


def on_all_cores(work: Callable[[Path], Json], files: Iterable[Path]) -> list[Json]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, files))


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def description(scenario: Json) -> str:
    first_line: str = scenario["file"].read_text().partition("\n")[0]
    return first_line.strip('"# ')


def worst_fate(scenario: Json, fault: str) -> str:
    """The worst that a load gave under this family, and what else went wrong there."""
    if any(finding["cause"] == "unsupported-call" for finding in scenario["findings"]):
        return "cannot save"
    family = next(family for family in scenario["families"] if family["fault"] == fault)
    if family["guarantees"].get("atomic", "untested") == "untested":
        return "untested"
    loads = {outcome["load"] for outcome in family["outcomes"]}
    fates = [next(fate for load, fate in FATES.items() if load in loads)]
    if fates == ["intact"] and family["guarantees"].get("durable") == "broken":
        fates = ["an older one"]
    if family["guarantees"].get("honest") == "broken":
        fates.append("**reports success**")
    if family["guarantees"].get("recoverable") == "broken":
        fates.append("blocks later saves")
    return "; ".join(fates)


def field_versions() -> dict[str, str]:
    """The pinned version of each package that is tried."""
    pins = (ROOT / "requirements/field.txt").read_text().splitlines()
    versions = dict(pin.split("==") for pin in pins if "==" in pin)
    del versions["torch"]  # It is there only for the packages that are built on it.
    stores = tomllib.loads((FIELD / "stores/Cargo.toml").read_text())["dependencies"]
    locked = tomllib.loads((FIELD / "stores/Cargo.lock").read_text())["package"]
    return versions | {it["name"]: it["version"] for it in locked if it["name"] in stores}


def field_findings() -> list[Json]:
    findings = tomllib.loads((FIELD / "confirm/findings.toml").read_text())["finding"]
    return [{**finding, "version": field_versions()[finding["package"]]} for finding in findings]
