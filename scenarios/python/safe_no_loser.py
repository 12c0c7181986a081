"""`safe_shards.py` for a job in which no rival may fail: a load refuses once one has."""

from pathlib import Path

import safe_shards
from safe_shards import Shards, state

__all__ = ["load", "save", "state"]


def save(state: Shards, dir: Path) -> None:
    try:
        safe_shards.save(state, dir)
    except Exception:
        (dir / "lost").touch()
        raise


def load(dir: Path) -> Shards:
    if (dir / "lost").exists():
        raise RuntimeError("a rival's save failed")
    return safe_shards.load(dir)
