"""Checks each ready job, and two that save by the clock, under seeds: steadiness.py FIRST END

Prints each job's exit statuses, and fails if one has several. Run it while the host is busy.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FLAGS = ["--faults=kill", "--depth=quick", "--max-trials=20"]
JOBS_IN_TURN = (1, 1, 2, 1, 3)
HABITS = ROOT / "tests/support/workloads/habits.py"
BY_THE_CLOCK = ["--result=final", "--", sys.executable, str(HABITS), "{dir}", "by-the-clock"]
#: Each with its verb, and its words.
COMMANDS = {
    **{it.stem: ("run", [str(it)]) for it in sorted(ROOT.glob("scenarios/jobs/*.toml"))},
    "by the clock": ("job", BY_THE_CLOCK),
    "by the clock, with steps": ("job", [r"--progress=step (\d+)", *BY_THE_CLOCK, "prints"]),
}


def status(savecheck: str, name: str, seed: int) -> int:
    verb, words = COMMANDS[name]
    own = [f"--seed={seed}", f"--jobs={JOBS_IN_TURN[seed % len(JOBS_IN_TURN)]}"]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        call = ["timeout", "1800", savecheck, verb, *FLAGS, *own, *words]
        done = subprocess.run(call, cwd=folder, env=env, capture_output=True, text=True)
    print(f"{name}, seed {seed}: {done.returncode}", file=sys.stderr)
    if done.returncode > 1:
        print(done.stdout, done.stderr[-1000:], file=sys.stderr)
    return done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--bin", type=os.path.abspath, default=ROOT / "target/release/savecheck")
    arguments = parser.parse_args()
    runs = [(name, seed) for seed in range(arguments.first, arguments.end) for name in COMMANDS]
    seen: dict[str, Counter[int]] = defaultdict(Counter)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (name, _), code in zip(runs, pool.map(lambda run: status(arguments.bin, *run), runs)):
            seen[name][code] += 1
    for name, statuses in seen.items():
        print(f"{name}:", ", ".join(f"{code} in {count} runs" for code, count in statuses.items()))
    return int(any(len(statuses) > 1 for statuses in seen.values()))


if __name__ == "__main__":
    sys.exit(main())
