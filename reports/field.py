"""Runs the scenarios and the confirming scripts of scenarios/field/, into reports/field.md.

Run it with a Python that has requirements/field.txt. SAVECHECK_BIN names the command.
"""

import argparse
import os
import subprocess
import sys

from scenario_runs import (
    FIELD,
    ROOT,
    Json,
    description,
    field_findings,
    field_versions,
    judge,
    on_all_cores,
    scenario_files,
    table,
    worst_fate,
)

RUNS = ROOT / "target/field"
STORES = ROOT / "target/field-stores"
FLAGS = "--depth quick --faults enospc,kill"
SETTINGS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "KERAS_BACKEND": "torch",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PATH": f"{STORES / 'debug'}:{os.environ['PATH']}",
}


def confirm(finding: Json) -> str:
    """The last line that the finding's script prints, or nothing if it does not reproduce."""
    script = FIELD / "confirm" / finding["script"]
    command = [script.stem] if script.suffix == ".rs" else [sys.executable, str(script)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900)
    return ran.stdout.splitlines()[-1] if ran.returncode == 0 else ""


def render(scenarios: list[Json], findings: list[Json], proofs: list[str]) -> str:
    tried = [f"{package} {version}" for package, version in field_versions().items()]
    confirmed = sum(map(bool, proofs))
    reported = sum("reported" in finding for finding in findings)
    parts = [
        "# In the field",
        table(
            ["Packages tried", "Promises broken", "Confirmed", "Found reported"],
            [[str(count) for count in (len(tried), len(findings), confirmed, reported)]],
        ),
        "[The scoreboard](scoreboard.md) explains each broken promise. A promise is counted if a"
        " save reports success although it failed, a kill or a full disk leads to wrong data with"
        " no error, the program cannot go on afterwards, or a documented guarantee fails. Three"
        " wrong loads below are not counted: a CSV file has no way to mark its end, the PEFT"
        " scenario changes its configuration between saves, which a training run does not, and"
        " the LightGBM model loses only its list of parameters, and predicts the same."
        " Trackers were searched by keywords, so a report may have been missed.",
        f"Written by `python reports/field.py`, which runs each scenario with `{FLAGS}` under the"
        f" `posix` model. The packages are {', '.join(tried)}.",
        "## The worst that a load gave",
        table(
            ["Scenario", "The way to save", "The job is killed", "The disk fills"],
            [
                [
                    f"[{it['name']}](../scenarios/field/{it['file'].name})",
                    description(it),
                    *(worst_fate(it, fault) for fault in ("kill", "enospc")),
                ]
                for it in scenarios
            ],
        ),
        "## Confirmed without savecheck",
        "Each script uses a real SIGKILL, or the kernel's limit on a file's size.",
        table(
            ["Script", "What it printed"],
            [
                [f"`{finding['script']}`", proof or "**Not reproduced.**"]
                for finding, proof in zip(findings, proofs)
            ],
        ),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume", action="store_true", help="keep the runs that have finished")
    resume = parser.parse_args().resume
    os.environ.update(SETTINGS)
    build = ["cargo", "build", "--quiet", "--locked", "--target-dir", str(STORES)]
    subprocess.run(build, cwd=FIELD / "stores", check=True)
    files = scenario_files(FIELD)
    scenarios = on_all_cores(lambda file: judge(file, RUNS / file.stem, FLAGS, resume), files)
    findings = field_findings()
    (ROOT / "reports/field.md").write_text(render(scenarios, findings, [*map(confirm, findings)]))


if __name__ == "__main__":
    main()
