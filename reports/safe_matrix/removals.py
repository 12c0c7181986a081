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
NO_LOCKS = f"{RIVALS} --locks ineffective"
EARLY_READER = "--faults concurrent --ranks 2 --races early-reader"
#: A race that needs three preemptions is in some samples of the schedules, and not in others.
SEARCHES = [("quick", 0), ("standard", 0), *(("thorough", seed) for seed in range(10))]
NO_LOSER = "no rival may fail"
PYTHON_LOAD = "Python loads"

PYTHON_JOBS = {"": "safe_shards.py", NO_LOSER: "safe_no_loser.py"}
LOAD_WHAT_IS_LISTED = """
import os, savecheck.safe
store = savecheck.safe.Store(os.environ["SAVECHECK_DIR"] + "/run/checkpoints")
print(store.load(lambda folder: [file.read_bytes() for file in sorted(folder.glob("*"))]))
"""
RUST_JOBS = {
    "": ("{}", "{}"),
    NO_LOSER: ('{} || ! touch "$SAVECHECK_DIR/lost"', 'test ! -e "$SAVECHECK_DIR/lost" && {}'),
    PYTHON_LOAD: ("{}", shlex.join([sys.executable, "-c", LOAD_WHAT_IS_LISTED])),
}

PYTHON = [
    Removal("fsync of each file", "_seal.py", "meanwhile=syncs", "meanwhile=[]", POWER),
    Removal("fsync of the manifest", "_seal.py", "sync(manifest)", "pass", POWER),
    Removal("fsync of each subfolder", "_seal.py", "sync(Path(child.path))", "pass", POWER),
    Removal("fsync of the staged folder", "_seal.py", "    sync(folder)", "    pass", POWER),
    Removal("fsync of the store's parents", "_seal.py", "sync(parent)", "pass", FIRST_SAVE),
    Removal("fsync of the store", "_store.py", "sync(self._root)", "pass", POWER),
    Removal("checksum on load", "_verify.py", "!= [entry.checksum]", "is None", CORRUPT),
    Removal(
        "second look when none is intact",
        "_store.py",
        "if checkpoints(self._root) != listed:",
        "if False:",
        READER,
    ),
    Removal(
        "second look when the read fails", "_store.py", "if intact.exists():", "if True:", READER
    ),
    Removal(
        "second look after the read", "_store.py", "if not intact.exists():", "if False:", READER
    ),
    Removal(
        "rename before pruning",
        "_store.py",
        "checkpoint.folder.rename(doomed)",
        "doomed = checkpoint.folder",
        READER,
    ),
    Removal("lock test before sweeping", "_staging.py", "if dead:", "if True:", RIVALS, NO_LOSER),
    Removal(
        "lock test before the commit",
        "_store.py",
        "if not _staging.lock_of(staged).exists():",
        "if False:",
        NO_LOCKS,
    ),
    Removal(
        "ranks wait for the commit",
        "_ranks.py",
        "_await_mark(self._ranks, self._staged, _COMMITTED, self._leader, 0)",
        "os._exit(0)",
        EARLY_READER,
    ),
]

RUST = [
    Removal("fsync of each file", "file.rs", "file.sync_all()?;", "", POWER),
    Removal("fsync of the manifest", "manifest.rs", "manifest.sync_all()", "Ok(())", POWER),
    Removal("fsync of the staged folder", "lib.rs", "sync_folder(staged)?;", "", POWER),
    Removal("fsync of the store's parents", "lib.rs", "sync_folder(parent)?;", "", FIRST_SAVE),
    Removal("fsync of the store", "lib.rs", "sync_folder(root)?;", "", POWER),
    Removal("checksum on load", "file.rs", "!= entry.checksum", '== ""', CORRUPT),
    Removal(
        "second look when none is intact", "lib.rs", "checkpoints(root)? != listed", "false", READER
    ),
    Removal(
        "second look when the read fails", "lib.rs", "!root.join(name).exists()", "false", READER
    ),
    Removal(
        "rename before pruning",
        "staging.rs",
        "let doomed = fresh_name(root);",
        "let doomed = checkpoint.to_owned();",
        READER,
        PYTHON_LOAD,
    ),
    Removal(
        "lock test before sweeping", "staging.rs", "if is_dead {", "if true {", RIVALS, NO_LOSER
    ),
    Removal("lock test before the commit", "lib.rs", "staging.confirm_whole()?;", "", NO_LOCKS),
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
