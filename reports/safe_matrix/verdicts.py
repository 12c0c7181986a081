"""Each safe saver under every family, model and history."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from savers import Saver, build_rust, check, python_saver, rust_saver, with_verdict

GUARANTEES = "honest,detectable,atomic,durable,verified,recoverable"
#: These families do not consult the model, so one run stands for all five.
ANY_MODEL = "--faults kill,concurrent,truncate,corrupt"
BY_MODEL = "--faults enospc,error,short-write,power,torn"
COLUMNS = {
    "any model": ANY_MODEL,
    **{model: f"{BY_MODEL} --model {model}" for model in ("posix", "ext4", "xfs", "btrfs", "nfs")},
}
# Every workload keeps one or two checkpoints, so the last of these prunes.
HISTORIES = [0, 1, 3]
EVERY_RACE = "--ranks 2 --races ranks,rivals,reader,early-reader"


def cell(saver: Saver, column: str, history: int, depth: str) -> str:
    # Neither half of the families tests all six guarantees.
    untested = "durable" if COLUMNS[column] == ANY_MODEL else "verified"
    required = ",".join(name for name in GUARANTEES.split(",") if name != untested)
    # One job, since each imports the libraries anew. Cells run side by side instead.
    flags = f"{COLUMNS[column]} --history {history} --require {required} --jobs 1 --timeout 300"
    scenario = check(saver, flags, depth)
    if broken := with_verdict(scenario, "broken"):
        return f"**breaks {', '.join(broken)}**"
    return str(scenario["coverage"]["trials"]) if scenario["verdict"] == "pass" else "no verdict"


def matrix(copy: Path, done: Path, minutes: float, only: str, depth: str) -> bool:
    """`done` holds the cells so far, so that a later call can go on from there."""
    deadline = time.monotonic() + 60 * minutes
    savers = [
        rust_saver("Rust", build_rust(copy), keep=2),
        python_saver("safetensors", "safe_safetensors.py"),
        python_saver("safetensors, two ranks", "safe_safetensors.py", EVERY_RACE),
        python_saver("in the background", "safe_background.py"),
        python_saver("`torch.save`", "safe_torch.py"),
        python_saver("sharded `save_pretrained`", "safe_pretrained.py"),
    ]
    savers = [saver for saver in savers if only in saver.name]
    if not savers:
        sys.exit(f"no saver has {only!r} in its name")
    cells: dict[str, str] = json.loads(done.read_text()) if done.exists() else {}

    def key_of(saver: Saver, history: int, column: str) -> str:
        return f"{saver.name} {column} {history} {depth}"

    def fill(saver: Saver, history: int, column: str) -> None:
        key = key_of(saver, history, column)
        if key not in cells and time.monotonic() < deadline:
            result = cell(saver, column, history, depth)
            with writing:
                cells[key] = result
                done.write_text(json.dumps(cells, indent=0))

    writing = threading.Lock()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda key: fill(*key), product(savers, HISTORIES, COLUMNS)))
    print(f"| Saver | History | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * len(COLUMNS)}")
    passed = True
    for saver, history in product(savers, HISTORIES):
        row = [cells.get(key_of(saver, history, column), "not run") for column in COLUMNS]
        print(f"| {saver.name} | {history} | {' | '.join(row)} |")
        passed &= all(map(str.isdigit, row))
    return passed
