"""Runs every ready scenario and writes reports/scoreboard.md.

Run it with the Python that has the libraries. SAVECHECK_BIN names the command.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
READY = ROOT / "scenarios/libraries"
RUNS = ROOT / "target/scoreboard"
PACKAGES = "torch safetensors transformers accelerate lightning fsspec orbax-checkpoint numpy onnx"
GUARANTEES = ("honest", "detectable", "atomic", "durable", "verified", "recoverable")
#: Each column of the first table is the worst that a load gave under this family.
EVENTS = {
    "enospc": "The disk fills",
    "kill": "The job is killed",
    "power": "The power fails",
    "concurrent": "Processes race",
}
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


def ready_files() -> list[Path]:
    """A scenario file stands for the Python file of the same name."""
    return sorted({f.stem: f for f in [*READY.glob("*.py"), *READY.glob("*.toml")]}.values())


def judge(file: Path, depth: str, reuse: bool) -> Json:
    out = RUNS / depth / file.stem
    report = out / "report.json"
    if not (reuse and report.exists() and json.loads(report.read_text())["scenarios"]):
        command = os.environ.get("SAVECHECK_BIN", ROOT / "target/debug/savecheck")
        flags = ["--python", sys.executable, "--depth", depth, "--jobs", "1", "--out", str(out)]
        flags.append("--timeout=300")  # A busy host can need a minute to import a library.
        ran = subprocess.run(
            [command, "run", file, *flags],
            env={**os.environ, "PYTHONPATH": str(ROOT / "python")},
            capture_output=True,
            text=True,
        )
        if ran.returncode not in (0, 1):
            sys.exit(f"{file.name} got no verdict:\n{ran.stdout}{ran.stderr}")
        print(f"judged {file.stem}", file=sys.stderr)
    written = json.loads(report.read_text())
    return {**written["scenarios"][0], "file": file, "release": written["savecheck"]}


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def link(scenario: Json) -> str:
    return f"[{scenario['name']}](#{scenario['name']})"


def worst_fate(scenario: Json, fault: str) -> str:
    family = next(family for family in scenario["families"] if family["fault"] == fault)
    if family["guarantees"].get("atomic", "untested") == "untested":
        return "untested"
    loads = {outcome["load"] for outcome in family["outcomes"]}
    return next(fate for load, fate in FATES.items() if load in loads)


def standing(scenario: Json, guarantee: str) -> str:
    status: str = scenario["guarantees"][guarantee]
    return "**broken**" if status == "broken" else status


def headline(scenarios: list[Json]) -> str:
    others = [s for s in scenarios if "from savecheck import" not in s["file"].read_text()]

    def breaking(guarantee: str, *faults: str) -> int:
        pairs = {(guarantee, fault) for fault in faults}
        found = ({(f["guarantee"], f["fault"]) for f in s["findings"]} for s in others)
        return sum(bool(pairs & broken) for broken in found)

    return (
        f"Of {len(others)} ways to save with other people's libraries,"
        f" {breaking('atomic', 'enospc')} can lose the previous checkpoint when the disk fills,"
        f" {breaking('detectable', 'enospc', 'kill')} can load wrong data without an error after a"
        f" full disk or a kill, {breaking('honest', 'enospc', 'error')} can report success for a"
        f" save that failed, and {breaking('verified', 'corrupt')} can load a damaged file as if it"
        " were whole."
    )


def replay(scenario: Json, finding: Json, depth: str) -> str:
    faults = [finding["fault"]]
    # A power cut after a survived error grows out of the family that injected the error.
    if any(fault.get("injected") and fault.get("derived") for fault in finding["faults"]):
        faults = ["enospc", "error", "short-write", *faults]
    chosen = ",".join(faults).replace("control", "truncate")
    file = scenario["file"].relative_to(ROOT)
    return (
        f"savecheck run {file} --depth {depth} --faults {chosen} --require {finding['guarantee']}"
    )


def plain(text: str) -> str:
    """Keeps a name such as <temp 1> from being read as HTML where it is not in backticks."""
    parts = text.split("`")
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def breach(finding: Json) -> str:
    real = finding["reachable_on"]
    models = "" if real is None else f" ({', '.join(real) or 'posix only'})"
    return f"{finding['fault']}{models}"


def cause_line(scenario: Json, findings: list[Json], depth: str) -> str:
    first = findings[0]
    faults: dict[str, list[str]] = {}
    for finding in findings:
        faults.setdefault(finding["guarantee"], []).append(breach(finding))
    breaks = "; ".join(f"`{name}` under {', '.join(under)}" for name, under in faults.items())
    return (
        f"- **{plain(first['summary'])}.** Trial: {plain(first['trial'])}."
        f" Save `{first['save']}`, load `{first['load']}`. Breaks {breaks}.\n\n"
        f"      {replay(scenario, first, depth)}"
    )


def section(scenario: Json, depth: str) -> str:
    families = [family["fault"] for family in scenario["families"]]
    causes: dict[str, list[Json]] = {}
    for finding in sorted(scenario["findings"], key=lambda f: families.index(f["fault"])):
        causes.setdefault(finding["cause"], []).append(finding)
    lines = [cause_line(scenario, findings, depth) for findings in causes.values()]
    summary = scenario["file"].read_text().partition("\n")[0].strip('"# ')
    parts = [f"### {scenario['name']}", f"{summary} {scenario['coverage']['trials']} trials."]
    parts += [
        f"Untested, {f['fault']}: {f['untested']}." for f in scenario["families"] if f["untested"]
    ]
    return "\n\n".join(parts + (lines or ["No findings."]))


def render(scenarios: list[Json], depth: str) -> str:
    first = scenarios[0]
    options = first["scenario"]["options"]
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES.split())
    parts = [
        "# Scoreboard",
        headline(scenarios),
        f"Generated by `python reports/scoreboard.py --depth {depth}` with savecheck"
        f" {first['release']}: model `{options['model']}`, seed {options['seed']}, backend"
        f" {first['backend']}, {sum(s['coverage']['trials'] for s in scenarios):,} trials."
        f" Python {platform.python_version()} on {platform.machine()}, {versions}.",
        "Each scenario saves a small state where one checkpoint already is. A broken guarantee is"
        " not always a bug: few of these libraries promise any. `held` means that no sampled fault"
        " broke it. [The scenarios](../docs/scenarios.md) has the setup and some notes.",
        "## What the worst load gave",
        "In a race, that can be a load that ran during the save.",
        table(
            ["Scenario", *EVENTS.values()],
            [[link(s), *(worst_fate(s, fault) for fault in EVENTS)] for s in scenarios],
        ),
        "## Guarantees",
        table(
            ["Scenario", *GUARANTEES],
            [[link(s), *(standing(s, guarantee) for guarantee in GUARANTEES)] for s in scenarios],
        ),
        "## Findings",
        "One entry for each cause. The trial and its outcomes are observed; the cause is inferred"
        " from the trace. In brackets are the models of real filesystems under which that family"
        " also breaks that guarantee. Run a command in the repository's root, with the libraries"
        " installed for `python3`. It exits 1 while the entry's first guarantee is broken under its"
        " first family, and prints the trial's operations with a `savecheck replay` command.",
        *(section(scenario, depth) for scenario in scenarios),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", default="quick", choices=["quick", "standard", "thorough"])
    parser.add_argument("--resume", action="store_true", help="keep the runs that have finished")
    args = parser.parse_args()
    # One job each, since every job imports its libraries anew.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        scenarios = list(pool.map(lambda f: judge(f, args.depth, args.resume), ready_files()))
    (ROOT / "reports").mkdir(exist_ok=True)
    (ROOT / "reports/scoreboard.md").write_text(render(scenarios, args.depth))


if __name__ == "__main__":
    main()
