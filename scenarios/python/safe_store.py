"""The store of the workloads around real libraries."""

import os
from pathlib import Path

from savecheck import safe


def store_in(dir: Path) -> safe.Store:
    rank, count = int(os.environ["SAVECHECK_RANK"]), int(os.environ["SAVECHECK_RANKS"])
    return safe.Store(dir, keep=2, ranks=safe.Ranks(rank, count, job="job"))
