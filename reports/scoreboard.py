"""Runs every ready scenario and writes reports/scoreboard.md.

Run it with the Python that has the libraries. SAVECHECK_BIN names the command.
"""

import argparse
import platform
from importlib.metadata import version
from pathlib import Path

import scoreboard_buckets
import scoreboard_state
from scenario_runs import (
    ROOT,
    Json,
    description,
    field_findings,
    judge,
    on_all_cores,
    scenario_files,
    table,
    worst_fate,
)
from scoreboard_notes import ADVICE, NOTES

READY = ROOT / "scenarios/libraries"
RUNS = ROOT / "target/scoreboard"
PACKAGES = "torch safetensors transformers accelerate lightning fsspec orbax-checkpoint numpy onnx"
GUARANTEES = ("honest", "detectable", "atomic", "durable", "verified", "recoverable")
#: A column for each of these families, on a local disk.
EVENTS = {
    "kill": "The job is killed",
    "enospc": "The disk fills",
    "power": "The power fails",
    "concurrent": "Processes race",
}
#: A column for each of these models, with the one family that is run on it.
STORES = {"nfs": ("enospc", "NFS fills"), "mountpoint-s3": ("kill", "Killed on an S3 mount")}


def judge_everywhere(file: Path, depth: str, reuse: bool) -> Json:
    def run(folder: str, flags: str) -> Json:
        return judge(file, RUNS / depth / folder, f"--depth {depth} {flags}", reuse)

    stores = {
        model: run(f"{file.stem}-{model}", f"--model {model} --faults {fault}")
        for model, (fault, _) in STORES.items()
    }
    return {**run(file.stem, ""), "stores": stores}


def link(scenario: Json) -> str:
    return f"[{scenario['name']}](#{scenario['name']})"


def broken_promise(finding: Json) -> str:
    if "reported" in finding:
        tracker = f"It has been [reported]({finding['reported']})."
    elif "related" in finding:
        tracker = f"Only [a related report]({finding['related']}) was found."
    else:
        tracker = "No report of it was found."
    return (
        f"- **{finding['package']} {finding['version']}.** *{finding['promise']}* {finding['harm']}"
        f" Workaround: {finding['workaround']} {tracker}"
        f" [Script](../scenarios/field/confirm/{finding['script']})."
    )


def fates(scenario: Json) -> list[str]:
    local = [worst_fate(scenario, fault) for fault in EVENTS]
    stores = [worst_fate(scenario["stores"][model], fault) for model, (fault, _) in STORES.items()]
    return [link(scenario), *local, *stores, ADVICE[scenario["name"]]]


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
    trials = scenario["coverage"]["trials"]
    parts = [f"### {scenario['name']}", f"{description(scenario)} {trials} trials."]
    parts += [NOTES[scenario["name"]]] if scenario["name"] in NOTES else []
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
        "## Broken promises",
        "savecheck found each of these in a released package, and a standalone script confirms it"
        " on a real filesystem. The promise is in italics. [The field report](field.md) has the"
        " counts, and the packages that held.",
        "\n".join(map(broken_promise, field_findings())),
        "## Ways to save a model",
        headline(scenarios),
        "Each scenario saves a small state where one checkpoint already is. A cell is the worst"
        " that a load gave afterwards, or in a race also during the save. A job that saves each"
        " step under a new name keeps its older files, but can still leave a broken newest one.",
        table(
            ["Scenario", *EVENTS.values(), *(head for _, head in STORES.values()), "What to do"],
            list(map(fates, scenarios)),
        ),
        f"Generated by `python reports/scoreboard.py --depth {depth}` with savecheck"
        f" {first['release']}: model `{options['model']}` but for the last two columns, seed"
        f" {options['seed']}, backend {first['backend']},"
        f" {sum(s['coverage']['trials'] for s in scenarios):,} trials."
        f" Python {platform.python_version()} on {platform.machine()}, {versions}.",
        scoreboard_state.section(),
        scoreboard_buckets.section(),
        "## Guarantees",
        "A broken [guarantee](../docs/guarantees.md) is not always a bug: few of these libraries"
        " promise any. `held` means that no sampled fault broke it.",
        table(
            ["Scenario", *GUARANTEES],
            [[link(s), *(standing(s, guarantee) for guarantee in GUARANTEES)] for s in scenarios],
        ),
        "## Findings",
        "There is one entry for each cause. In brackets are the models of real filesystems under"
        " which that family also breaks that guarantee. Run a command in the repository's root,"
        " with the libraries installed for `python3`. It exits 1 while the entry's first guarantee"
        " is broken under its first family, and prints the trial's operations with a"
        " `savecheck replay` command.",
        *(section(scenario, depth) for scenario in scenarios),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", default="quick", choices=["quick", "standard", "thorough"])
    parser.add_argument("--resume", action="store_true", help="keep the runs that have finished")
    args = parser.parse_args()
    files = scenario_files(READY)
    scenarios = on_all_cores(lambda file: judge_everywhere(file, args.depth, args.resume), files)
    (ROOT / "reports/scoreboard.md").write_text(render(scenarios, args.depth))


if __name__ == "__main__":
    main()
