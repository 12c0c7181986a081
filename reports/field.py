"""Runs the scenarios and the confirming scripts of scenarios/field/, into reports/field.md.

Run it with a Python that has requirements/field.txt. SAVECHECK_BIN names the command.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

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
#: The flags of each run of a scenario.
FLAGS = {
    "local": "--faults enospc,kill",
    "ext4": "--model ext4 --faults enospc,kill,power --saves 3",
    "nfs": "--model nfs --faults enospc",
    "s3": "--model mountpoint-s3 --faults kill",
}
#: The run and the family behind each column.
COLUMNS = {
    "The job is killed": ("local", "kill"),
    "The disk fills": ("local", "enospc"),
    "Killed in three saves": ("ext4", "kill"),
    "The disk fills in three saves": ("ext4", "enospc"),
    "The power fails in three saves": ("ext4", "power"),
    "NFS fills": ("nfs", "enospc"),
    "Killed on an S3 mount": ("s3", "kill"),
}
SETTINGS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "KERAS_BACKEND": "torch",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PATH": f"{STORES / 'debug'}:{os.environ['PATH']}",
}


def judge_everywhere(file: Path, reuse: bool) -> Json:
    def run(name: str, flags: str) -> Json:
        if file.stem.startswith("job_"):
            flags = flags.partition(" --saves")[0]
        return judge(file, RUNS / name / file.stem, f"--depth quick {flags}", reuse)

    return {name: run(name, flags) for name, flags in FLAGS.items()}


def row(runs: Json) -> list[str]:
    local = runs["local"]
    return [
        f"[{local['name']}](../scenarios/field/{local['file'].name})",
        description(local),
        *(worst_fate(runs[run], fault) for run, fault in COLUMNS.values()),
    ]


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
        " A loss after a power cut is counted only where the package promises durability."
        " Trackers were searched by keywords, so a report may have been missed.",
        "Written by `python reports/field.py`, which runs each scenario at `--depth quick` with"
        f" each of {', '.join(f'`{flags}`' for flags in FLAGS.values())}. A job saves several"
        f" times by itself, and gets no `--saves`. The packages are {', '.join(tried)}.",
        "## The worst that a load gave",
        table(["Scenario", "The way to save", *COLUMNS], list(map(row, scenarios))),
        "## Confirmed without savecheck",
        "Each script uses a real SIGKILL, the kernel's limit on a file's size, or a copy of a"
        " mounted ext4 image, which needs root. The results on NFS and S3 come from savecheck's"
        " models alone, and are not counted. They hold three unconfirmed broken promises: when NFS"
        " fills, PEFT and tokenizers ignore the error from `close`, and sled trusts an `fsync` that"
        " follows a failed one. That last may be a false alarm, since on a real server sled's"
        " `sync_file_range` can report the error.",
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
    scenarios = on_all_cores(lambda file: judge_everywhere(file, resume), files)
    findings = field_findings()
    (ROOT / "reports/field.md").write_text(render(scenarios, findings, [*map(confirm, findings)]))


if __name__ == "__main__":
    main()
