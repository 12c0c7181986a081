"""Each sync and check of the safe savers, the edit that takes it out, and what that breaks."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from savers import Saver, build_rust, check, python_saver, rust_saver, with_verdict


class Removal(NamedTuple):
    step: str
    file: str
    old: str
    new: str
    flags: str
    """The part of savecheck that should notice."""
    job: str = ""
    """What else the workload needs to show it."""


POWER = "--faults power"
FIRST_SAVE = "--faults power --history 0"
CORRUPT = "--faults corrupt"
READER = "--faults concurrent --races reader"
RIVALS = "--faults concurrent --races rivals"
EARLY_READER = "--faults concurrent --ranks 2 --races early-reader"
#: A race that needs three preemptions is in some samples of the schedules, and not in others.
SEARCHES = [("quick", 0), ("standard", 0), *(("thorough", seed) for seed in range(10))]
NO_LOSER = "no rival may fail"
PYTHON_LOAD = "Python loads"

PYTHON_JOBS = {"": "safe_shards.py", NO_LOSER: "safe_no_loser.py"}
LOAD_WHAT_IS_LISTED = """
import os, savecheck.safe
store = savecheck.safe.Store(os.environ["SAVECHECK_DIR"] + "/run/checkpoints")
print(store.load(lambda folder: [file.read_bytes() for file in sorted(folder.glob("shards/*"))]))
"""
RUST_JOBS = {
    "": ("{}", "{}"),
    NO_LOSER: ('{} || ! touch "$SAVECHECK_DIR/lost"', 'test ! -e "$SAVECHECK_DIR/lost" && {}'),
    PYTHON_LOAD: ("{}", shlex.join([sys.executable, "-c", LOAD_WHAT_IS_LISTED])),
}

PYTHON = [
    Removal("fsync of each file", "_seal.py", "meanwhile=syncs", "meanwhile=[]", POWER),
    Removal("fsync of the manifest", "_saving.py", "manifest, synced=True", "manifest", POWER),
    Removal("fsync of each subfolder", "_seal.py", "sync(below)", "pass", POWER),
    Removal("fsync of the staged folder", "_seal.py", "    sync(folder)", "    pass", POWER),
    Removal("fsync of the store's parents", "_disk.py", "sync(parent)", "pass", FIRST_SAVE),
    Removal("fsync of the store", "_saving.py", "            sync(root)\n", "", POWER),
    Removal("checksum on load", "_verify.py", "!= [entry.checksum]", "is None", CORRUPT),
    Removal("second look when the read fails", "_loading.py", "if is_there():", "if True:", READER),
    Removal(
        "second look after the read",
        "_loading.py",
        "objections if is_there() else None",
        "objections",
        READER,
    ),
    Removal(
        "rename before pruning",
        "_prune.py",
        "folder.rename(_staging.fresh_name(root))",
        "folder",
        READER,
    ),
    Removal(
        "lock test before sweeping",
        "_staging.py",
        "if _is_dead(folder, lock)",
        "if True",
        RIVALS,
        NO_LOSER,
    ),
    Removal(
        "ranks wait for the commit",
        "_saving.py",
        'lambda: self._deliver(plan["names"][team.rank], target)',
        'lambda: self._deliver(plan["names"][team.rank], target)'
        ' or (team.rank and (team._gather({"value": 0}), __import__("os")._exit(0)))',
        EARLY_READER,
    ),
]

RUST = [
    Removal("fsync of each file", "save.rs", "is_final.then(", "false.then(", POWER),
    Removal("fsync of the manifest", "disk.rs", "    file.sync_all()?;", "", POWER),
    Removal("fsync of each subfolder", "save.rs", "disk::sync(&target.join(path))?;", "", POWER),
    Removal("fsync of the staged folder", "save.rs", "disk::sync(&target)?;", "", POWER),
    Removal(
        "fsync of the store's parents", "disk.rs", "sync(parent)", "io::Result::Ok(())", FIRST_SAVE
    ),
    Removal("fsync of the store", "save.rs", "disk::sync(root).map(", "Ok(()).map(", POWER),
    Removal("checksum on load", "file.rs", "!= entry.checksum", '== ""', CORRUPT),
    Removal(
        "second look after the read",
        "load.rs",
        "!layout::committed(root)?.contains(slot)",
        "false",
        READER,
    ),
    Removal(
        "rename before pruning",
        "prune.rs",
        "staging::fresh_name(root)",
        "folder.clone()",
        READER,
        PYTHON_LOAD,
    ),
    Removal(
        "lock test before sweeping", "staging.rs", "if is_dead {", "if true {", RIVALS, NO_LOSER
    ),
]


@contextmanager
def removed(removal: Removal, folder: Path) -> Iterator[None]:
    file = folder / removal.file
    source = file.read_text()
    if source.count(removal.old) != 1:
        sys.exit(f"{removal.old!r} is not in {removal.file} exactly once: update removals.py")
    file.write_text(source.replace(removal.old, removal.new))
    try:
        yield
    finally:
        file.write_text(source)


def is_noticed(removal: Removal, folder: Path, build: Callable[[str], Saver]) -> bool:
    """Prints the removal's row. The same run must pass with the step in place."""
    with removed(removal, folder):
        saver = build(removal.job)
        for depth, seed in SEARCHES:
            flags = f"{removal.flags} --seed {seed}"
            if broken := ", ".join(with_verdict(check(saver, flags, depth), "broken")):
                break
    if with_verdict(check(build(removal.job), flags, depth), "broken"):
        sys.exit(f"{saver.name} fails `{removal.flags}` even with its {removal.step}")
    run = "; ".join(filter(None, [f"`{removal.flags}`", removal.job]))
    print(
        f"| {saver.name} | {removal.step} | {run} | {depth} | {broken or '**nothing**'} |",
        flush=True,
    )
    return bool(broken)


def each_removal(copy: Path) -> bool:
    def python(job: str) -> Saver:
        return python_saver("Python", PYTHON_JOBS[job])._replace(modules=copy / "python")

    def rust(job: str) -> Saver:
        return rust_saver("Rust", build_rust(copy), 1, *RUST_JOBS[job])

    print("| Saver | Without | Run with | Depth | Breaks |\n|---|---|---|---|---|")
    noticed = [is_noticed(step, copy / "python/savecheck/safe", python) for step in PYTHON]
    noticed += [is_noticed(step, copy / "safe/src", rust) for step in RUST]
    return all(noticed)
