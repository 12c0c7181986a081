"""The scoreboard's section on libraries that save to `s3://`. Run alone, it renews only that."""

import re
from importlib.metadata import version
from pathlib import Path

from scenario_runs import ROOT, Json, description, judge, on_all_cores, scenario_files, table

HEADING = "## Saves to `s3://`"
FLAGS = "--faults kill,error,signal --depth quick --max-trials 16"
PACKAGES = "boto3 s3fs pyarrow s3torchconnector lightning torch"


def measured(file: Path) -> Json:
    return judge(file, ROOT / "target/scoreboard/buckets" / file.stem, FLAGS, False)


def row(scenario: Json) -> list[str]:
    findings = sorted(scenario["findings"], key=lambda it: it["fault"] == "kill")
    causes = {it["cause"]: it for it in findings}.values()
    found = [f"`{it['cause']}`, under `{it['fault']}`: {it['summary']}." for it in causes]
    name = f"[{scenario['name']}](../{scenario['file'].relative_to(ROOT)})"
    return [name, description(scenario), " ".join(found) or "Nothing."]


def section() -> str:
    scenarios = on_all_cores(measured, scenario_files(ROOT / "scenarios/buckets"))
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES.split())
    return "\n\n".join(
        [
            HEADING,
            table(["Scenario", "What it does", "What savecheck finds"], list(map(row, scenarios))),
            f"Each is `savecheck scenarios run NAME {FLAGS}`, with {versions}."
            " [A script](../conformance/s3/confirm.py) confirms the findings on MinIO, without"
            " savecheck.",
        ]
    )


if __name__ == "__main__":
    page = ROOT / "reports/scoreboard.md"
    own, text = section() + "\n\n", page.read_text()
    page.write_text(re.sub(rf"(?s)({HEADING}.*?)?(?=## Guarantees)", lambda _: own, text, count=1))
