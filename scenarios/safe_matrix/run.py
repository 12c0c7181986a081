"""Runs the safe savers under every family and model, and again with each precaution removed.

    cargo build --release
    python scenarios/safe_matrix/run.py verdicts
    python scenarios/safe_matrix/run.py removals

Each prints its table of reports/safe-saver.md, and exits 1 if a saver fails or a removal passes.
The verdicts need torch, safetensors and transformers.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import removals
from removals import Removal

REPOSITORY = Path(__file__).parents[2]
SAVECHECK = Path(os.environ.get("SAVECHECK_BIN", REPOSITORY / "target/release/savecheck"))
GUARANTEES = "honest,detectable,atomic,durable,verified,recoverable"
MODELS = ["posix", "ext4", "xfs", "btrfs", "nfs"]
# Every workload keeps one or two checkpoints, so the last of these prunes.
HISTORIES = [0, 1, 3]
EVERY_RACE = "--ranks 2 --races ranks,rivals,reader,early-reader"


COMMANDS_PACKAGE = """
package = { name = "commands", edition = "2024" }
bin = [{ name = "commands", path = "../savecheck/scenarios/examples/safe.rs" }]
profile.dev.debug = false

[dependencies]
fastrand = "2"
savecheck-scenarios.path = "../savecheck/scenarios"
xxhash-rust = "0.8"
"""


class Saver(NamedTuple):
    name: str
    flags: list[str]
    modules: Path = REPOSITORY / "python"


def python_saver(name: str, file: str, flags: str = "") -> Saver:
    workload = REPOSITORY / "scenarios/python" / file
    return Saver(name, [str(workload), "--python", sys.executable, *flags.split()])


def rust_saver(name: str, program: Path, keep: int) -> Saver:
    quoted = shlex.quote(str(program))
    return Saver(name, ["--save", f"{quoted} save {keep} 6000", "--load", f"{quoted} load"])


def check(saver: Saver, flags: str, depth: str) -> dict[str, Any]:
    """The scenario's part of `report.json`."""
    print(f"{saver.name} {flags}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as out:
        command = [str(SAVECHECK), "run", *saver.flags, *flags.split(), "--out", out]
        ended = subprocess.run(
            [*command, "--depth", depth],
            env={**os.environ, "PYTHONPATH": str(saver.modules), "PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            text=True,
        )
        report = Path(out, "report.json")
        scenarios = json.loads(report.read_text())["scenarios"] if report.exists() else []
        if not scenarios:
            sys.exit(f"no verdict from {shlex.join(command)}:\n{ended.stdout}{ended.stderr}")
        scenario: dict[str, Any] = scenarios[0]
    return scenario


def with_verdict(scenario: dict[str, Any], verdict: str) -> list[str]:
    return [name for name, found in scenario["guarantees"].items() if found == verdict]


def is_noticed(saver: Saver, removal: Removal) -> bool:
    """Prints the removal's row."""
    for depth in ("quick", "standard", "thorough"):
        if broken := ", ".join(with_verdict(check(saver, removal.flags, depth), "broken")):
            break
    row = [saver.name, removal.step, f"`{removal.flags}`", broken or "**nothing**"]
    print(f"| {' | '.join(row)} |", flush=True)
    return bool(broken)


@contextmanager
def removed(removal: Removal, folder: Path) -> Iterator[None]:
    file = folder / removal.file
    source = file.read_text()
    if source.count(removal.old) != 1:
        sys.exit(f"{removal.old!r} is not in {removal.file} exactly once: update removals.py")
    file.write_text(source.replace(removal.old, removal.new))
    try:
        yield
    finally:
        file.write_text(source)


def build_rust(copy: Path) -> Path:
    """As a package of its own, which spares building the benchmarks' dependencies."""
    package = copy.parent / "commands"
    package.mkdir(exist_ok=True)
    (package / "Cargo.toml").write_text(COMMANDS_PACKAGE)
    shutil.copy(copy / "Cargo.lock", package)
    target = REPOSITORY / "target/safe-matrix"
    quiet = {**os.environ, "RUSTFLAGS": "--cap-lints allow"}
    subprocess.run(
        ["cargo", "build", "-q", "--target-dir", target], cwd=package, env=quiet, check=True
    )
    return Path(shutil.copy(target / "debug/commands", package))


def cell(saver: Saver, model: str, history: int) -> str:
    flags = f"--model {model} --history {history} --require {GUARANTEES}"
    scenario = check(saver, flags, "thorough")
    if broken := with_verdict(scenario, "broken"):
        return f"**breaks {', '.join(broken)}**"
    return str(scenario["coverage"]["trials"]) if scenario["verdict"] == "pass" else "no verdict"


def matrix(copy: Path, done: Path, minutes: float, only: str) -> bool:
    """`done` holds the cells so far, so that a later call can go on from there."""
    deadline = time.monotonic() + 60 * minutes
    savers = [
        rust_saver("Rust", build_rust(copy), keep=2),
        python_saver("safetensors", "safe_safetensors.py"),
        python_saver("safetensors, two ranks", "safe_safetensors.py", EVERY_RACE),
        python_saver("in the background", "safe_background.py"),
        python_saver("`torch.save`", "safe_torch.py"),
        python_saver("sharded `save_pretrained`", "safe_pretrained.py"),
    ]
    cells: dict[str, str] = json.loads(done.read_text()) if done.exists() else {}
    # Model and history change together, so a run that is cut short has seen some of each.
    for turn, saver in product(range(len(MODELS) * len(HISTORIES)), savers):
        model, history = MODELS[-turn % len(MODELS)], HISTORIES[-(turn + 1) % len(HISTORIES)]
        key = f"{saver.name} {model} {history}"
        if key not in cells and only in saver.name and time.monotonic() < deadline:
            cells[key] = cell(saver, model, history)
            done.write_text(json.dumps(cells, indent=0))
    print(f"| Saver | History | {' | '.join(MODELS)} |\n|---|---|{'--:|' * len(MODELS)}")
    passed = True
    for saver, history in product(savers, HISTORIES):
        row = [cells.get(f"{saver.name} {model} {history}", "not run") for model in MODELS]
        print(f"| {saver.name} | {history} | {' | '.join(row)} |")
        passed &= all(map(str.isdigit, row))
    return passed


def each_removal(copy: Path) -> bool:
    print("| Saver | Without | Run with | Breaks |\n|---|---|---|---|")
    noticed = []
    for removal in removals.PYTHON:
        with removed(removal, copy / "python/savecheck/safe"):
            saver = python_saver("Python", "safe_shards.py")._replace(modules=copy / "python")
            noticed.append(is_noticed(saver, removal))
    for removal in removals.RUST:
        with removed(removal, copy / "scenarios/src/safe"):
            noticed.append(is_noticed(rust_saver("Rust", build_rust(copy), keep=1), removal))
    return all(noticed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["verdicts", "removals"])
    parser.add_argument("--only", default="", help="only the savers with this in their name")
    parser.add_argument("--minutes", type=float, default=1e9, help="start no cell after this")
    parser.add_argument("--resume", type=Path, help="a file that keeps the cells between calls")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary, "savecheck")
        ignored = shutil.ignore_patterns(".*", "target", "__pycache__")
        shutil.copytree(REPOSITORY, copy, ignore=ignored, copy_function=shutil.copy)
        if arguments.part == "verdicts":
            done = arguments.resume or Path(temporary, "cells.json")
            return 0 if matrix(copy, done, arguments.minutes, arguments.only) else 1
        return 0 if each_removal(copy) else 1


if __name__ == "__main__":
    sys.exit(main())
