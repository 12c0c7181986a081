"""Each sync and check of the safe savers, and the edit that takes it out."""

from __future__ import annotations

from typing import NamedTuple


class Removal(NamedTuple):
    step: str
    file: str
    old: str
    new: str
    flags: str
    """The part of savecheck that should notice."""


POWER = "--faults power"
FIRST_SAVE = "--faults power --history 0"
CORRUPT = "--faults corrupt"
READER = "--faults concurrent --races reader"
RIVALS = "--faults concurrent --races rivals"
EARLY_READER = "--faults concurrent --ranks 2 --races early-reader"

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
    Removal("lock test before sweeping", "_staging.py", "if dead:", "if True:", RIVALS),
    Removal(
        "lock test before the commit",
        "_store.py",
        "if not _staging.lock_of(staged).exists():",
        "if False:",
        f"{RIVALS} --locks ineffective",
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
    Removal("fsync of the staged folder", "mod.rs", "sync_folder(staged)?;", "", POWER),
    Removal("fsync of the store's parents", "mod.rs", "sync_folder(parent)?;", "", FIRST_SAVE),
    Removal("fsync of the store", "mod.rs", "sync_folder(root)?;", "", POWER),
    Removal("checksum on load", "file.rs", "!= entry.checksum", '== ""', CORRUPT),
    Removal("lock test before sweeping", "staging.rs", "if is_dead {", "if true {", RIVALS),
]
