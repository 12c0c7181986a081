"""The store of the workloads around real libraries. With SAFE_SCRATCH set, they write to TMPDIR."""

import os
from pathlib import Path

from savecheck import safe


def store_in(dir: Path) -> safe.Store:
    rank, count = int(os.environ["SAVECHECK_RANK"]), int(os.environ["SAVECHECK_RANKS"])
    scratch = os.environ["TMPDIR"] if os.environ.get("SAFE_SCRATCH") else None
    return safe.Store(dir, keep=2, ranks=safe.Ranks(rank, count, job="job"), scratch=scratch)
