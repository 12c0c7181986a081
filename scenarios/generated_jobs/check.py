"""Compares savecheck's verdicts on pairs of generated jobs with the truth: check.py FIRST END"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from blueprint import FLAWS, pair
from truth import is_sound

HERE = Path(__file__).resolve().parent


@dataclass
class Row:
    seed: int
    flaw: str
    is_sound: bool
    status: int
    causes: list[str]

    @property
    def answer(self) -> str:
        if self.status > 1:
            return "no verdict"
        if self.is_sound:
            return "false alarm" if self.status else "right pass"
        if not self.status:
            return "false pass"
        is_named = self.flaw in FLAWS and FLAWS[self.flaw].cause in self.causes
        return "planted cause" if is_named else "other cause"


def judge(savecheck: str, seed: int, is_flawed: bool) -> Row:
    job = pair(seed)[is_flawed]
    with tempfile.TemporaryDirectory() as folder:
        result = os.path.join(job.subfolder, job.result)
        call = [savecheck, "job", "--result", result, "--faults=kill,signal", "--signals=TERM"]
        call += ["--depth=quick", "--jobs=1", "--", sys.executable, str(HERE / "job.py"), "{dir}"]
        call += [str(seed), "flawed" if is_flawed else "sound"]
        status = subprocess.run(["timeout", "300", *call], cwd=folder, capture_output=True)
        report = Path(folder, "savecheck-out/report.json")
        scenarios = json.loads(report.read_text())["scenarios"] if report.exists() else []
    causes = {finding["cause"] for scenario in scenarios for finding in scenario["findings"]}
    return Row(seed, job.flaw, is_sound(job), status.returncode, sorted(causes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument(
        "--bin", type=os.path.abspath, default=HERE / "../../target/debug/savecheck"
    )
    arguments = parser.parse_args()
    jobs = [(seed, it) for seed in range(arguments.first, arguments.end) for it in (False, True)]
    answers: Counter[str] = Counter()
    # Each run waits for a good part of its time, and would otherwise compile the job again.
    compileall.compile_dir(HERE, quiet=1)
    with ProcessPoolExecutor((os.cpu_count() or 1) + 1) as pool:
        for row in pool.map(judge, [arguments.bin] * len(jobs), *zip(*jobs)):
            answers[row.answer] += 1
            answers["with a second cause"] += len(row.causes) > 1
            print(json.dumps({"answer": row.answer, **asdict(row)}), flush=True)
    print(json.dumps(answers))
    return int(answers["false pass"] + answers["false alarm"] > 0)


if __name__ == "__main__":
    sys.exit(main())
