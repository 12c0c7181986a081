"""The scoreboard's section on what stock frameworks drop. Run alone, it renews only that."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from scenario_runs import ROOT, Json, description, on_all_cores, table

HEADING = "## What a resume in the middle of an epoch drops"
#: The first checkpoint of each job.
SAVED = 3
PARTS = ("weights", "optimizer", "learning-rate", "random", "data")


def by_savecheck(job: Path) -> Json:
    command = os.environ.get("SAVECHECK_BIN", ROOT / "target/debug/savecheck")
    with tempfile.TemporaryDirectory() as out:
        flags = ["--faults=short-write", "--max-trials=1", "--jobs=1", "--out", out]
        subprocess.run([command, "job", *flags, "--", sys.executable, job, "{dir}"], check=False)
        findings = json.loads(Path(out, "report.json").read_text())["scenarios"][0]["findings"]
    dropped: Json = next((it for it in findings if "parts" in it), {})
    return dropped


def witnessed(job: Path, stop: int) -> list[Json]:
    """The state at each step of a run that goes on from one that has died in step `stop`."""
    with tempfile.TemporaryDirectory() as out, tempfile.NamedTemporaryFile("r") as lines:
        for env in ([{"STOP": str(stop)}] if stop else []) + [{"WITNESS": lines.name}]:
            subprocess.run([sys.executable, job, out], env=os.environ | env, check=False)
        return [json.loads(line) for line in lines]


def measured(job: Path) -> Json:
    unbroken, resumed = witnessed(job, 0)[SAVED:], witnessed(job, SAVED + 1)
    first = [part for part in PARTS if unbroken[0][part] != resumed[0][part]]
    rates = [[step["learning-rate"] for step in run] for run in (unbroken, resumed)]
    later = ["learning-rate"] * (rates[0] != rates[1] and "learning-rate" not in first)
    return {"file": job, "first": first, "later": later, **by_savecheck(job)}


def _listed(first: list[str], later: list[str]) -> str:
    names = [", ".join(f"`{part}`" for part in parts) for parts in (first, later) if parts]
    return "; later ".join(names) or "nothing"


def section() -> str:
    jobs = on_all_cores(measured, sorted((ROOT / "scenarios/state").glob("stock_*.py")))
    rows = [
        [
            f"[{description(job)}](../{job['file'].relative_to(ROOT)})",
            _listed(job.get("parts", []), job.get("other_parts", [])),
            _listed(job["first"], job["later"]),
        ]
        for job in jobs
    ]
    return "\n\n".join(
        [
            HEADING,
            "Each job has dropout, shuffled data and a schedule, and resumes after step 3 of an"
            " epoch of 4. Without savecheck, the model itself notes its state at each step of an"
            " unbroken run, and of one that died and was run again.",
            table(["Job", "savecheck names", "Differs without savecheck"], rows),
        ]
    )


if __name__ == "__main__":
    page = ROOT / "reports/scoreboard.md"
    own, text = section() + "\n\n", page.read_text()
    page.write_text(
        re.sub(rf"(?s)({HEADING}.*?)?(?=## Saves to|## Guarantees)", lambda _: own, text, count=1)
    )
