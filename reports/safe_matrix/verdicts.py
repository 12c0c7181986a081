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
from typing import NamedTuple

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


class Row(NamedTuple):
    saver: Saver
    depth: str
    history: int

    def key(self, column: str) -> str:
        return f"{self.saver.name} {column} {self.history} {self.depth}"


def cell(row: Row, column: str) -> str:
    # Neither half of the families tests all six guarantees.
    untested = "durable" if COLUMNS[column] == ANY_MODEL else "verified"
    required = ",".join(name for name in GUARANTEES.split(",") if name != untested)
    # One job, since each imports the libraries anew. Cells run side by side instead.
    flags = f"{COLUMNS[column]} --history {row.history} --require {required} --jobs 1 --timeout 300"
    scenario = check(row.saver, flags, row.depth)
    if broken := with_verdict(scenario, "broken"):
        return f"**breaks {', '.join(broken)}**"
    return str(scenario["coverage"]["trials"]) if scenario["verdict"] == "pass" else "no verdict"


def savers_and_depths(copy: Path) -> list[tuple[Saver, str]]:
    """The savers whose trials are slow go less deep, or the table would take many hours."""
    return [
        (rust_saver("Rust", build_rust(copy), keep=2), "standard"),
        (python_saver("safetensors", "safe_safetensors.py"), "standard"),
        (python_saver("safetensors, two ranks", "safe_safetensors.py", EVERY_RACE), "quick"),
        (python_saver("in the background", "safe_background.py"), "quick"),
        (python_saver("`torch.save`", "safe_torch.py"), "quick"),
        (python_saver("sharded `save_pretrained`", "safe_pretrained.py"), "quick"),
    ]


def matrix(copy: Path, done: Path, minutes: float, only: str, chosen_depth: str | None) -> bool:
    """`done` holds the cells so far, so that a later call can go on from there."""
    deadline = time.monotonic() + 60 * minutes
    rows = [
        Row(saver, chosen_depth or depth, history)
        for (saver, depth), history in product(savers_and_depths(copy), HISTORIES)
        if only in saver.name
    ]
    if not rows:
        sys.exit(f"no saver has {only!r} in its name")
    cells: dict[str, str] = json.loads(done.read_text()) if done.exists() else {}

    def fill(row: Row, column: str) -> None:
        if row.key(column) not in cells and time.monotonic() < deadline:
            result = cell(row, column)
            with writing:
                cells[row.key(column)] = result
                done.write_text(json.dumps(cells, indent=0))

    writing = threading.Lock()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda place: fill(*place), product(rows, COLUMNS)))
    print(f"| Saver | Depth | History | {' | '.join(COLUMNS)} |")
    print(f"|---|---|---|{'--:|' * len(COLUMNS)}")
    passed = True
    for row in rows:
        results = [cells.get(row.key(column), "not run") for column in COLUMNS]
        print(f"| {row.saver.name} | {row.depth} | {row.history} | {' | '.join(results)} |")
        passed &= all(map(str.isdigit, results))
    return passed
