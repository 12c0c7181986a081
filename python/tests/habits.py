"""Checks the torch job whose habits say what it does, and what its restart drops."""

import json
import sys

from judging import COMMAND, ROOT, Judged, call

JOB = ROOT / "tests/support/workloads/torch_habits.py"


def check(out, habits, *flags, trials=3, jobs=1, launcher=()):
    flags = [
        "--faults=kill",
        "--depth=quick",
        f"--jobs={jobs}",
        f"--max-trials={trials}",
        "--out",
        out,
        *flags,
    ]
    ran = call(
        COMMAND, "job", *flags, "--", sys.executable, *launcher, JOB, "{dir}", *habits.split()
    )
    assert ran.returncode in (0, 1), ran.stdout + ran.stderr
    judged = Judged(json.loads((out / "report.json").read_text())["scenarios"][0])
    judged.text = ran.stdout + ran.stderr
    return judged


def passes(out, habits, *flags, **how):
    judged = check(out, habits, *flags, **how)
    assert judged.passed, judged.text
    return judged


def drops(out, habits, *flags):
    judged = check(out, habits, *flags)
    assert not judged.passed, judged.text
    [finding] = judged.report["findings"]
    assert (finding["cause"], finding["fault"]) == ("incomplete-state", "control"), judged.text
    return finding


EVERYTHING = "accumulates scales two-optimizers averages evaluates augments tries-the-model"
