"""The safe savers as workloads, and savecheck's verdict on one."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

REPOSITORY = Path(__file__).parents[2]
SAVECHECK = Path(os.environ.get("SAVECHECK_BIN", REPOSITORY / "target/release/savecheck"))

COMMANDS_PACKAGE = """
package = { name = "commands", edition = "2024" }
bin = [{ name = "commands", path = "../savecheck/scenarios/examples/safe.rs" }]
profile.dev.debug = false

[dependencies]
fastrand = "2"
savecheck-safe.path = "../savecheck/safe"
xxhash-rust = { version = "0.8", features = ["xxh3"] }
"""


class Saver(NamedTuple):
    name: str
    flags: list[str]
    modules: Path = REPOSITORY / "python"


def python_saver(name: str, file: str, flags: str = "") -> Saver:
    workload = REPOSITORY / "scenarios/python" / file
    return Saver(name, [str(workload), "--python", sys.executable, *flags.split()])


def rust_saver(name: str, program: Path, keep: int, save: str = "{}", load: str = "{}") -> Saver:
    """In `save` and `load`, `{}` stands for the program's own command."""
    quoted = shlex.quote(str(program))
    commands = ["--save", save.format(f"{quoted} save {keep} 6000")]
    return Saver(name, [*commands, "--load", load.format(f"{quoted} load")])


def check(saver: Saver, flags: str, depth: str) -> dict[str, Any]:
    """The scenario's part of `report.json`."""
    print(f"{saver.name} {flags}", file=sys.stderr)
    # A removal can leave a file's size and time as they were, and so its bytecode stale.
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as out:
        command = [str(SAVECHECK), "run", *saver.flags, *flags.split(), "--out", out]
        ended = subprocess.run(
            [*command, "--depth", depth],
            env={**os.environ, **variables, "PYTHONPATH": str(saver.modules)},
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
