"""A background save that nobody waits for, so only the exit status can tell of a failure."""

from pathlib import Path

from safe_shards import Shards, load, state, store_in, write

__all__ = ["load", "save", "state"]


def save(state: Shards, dir: Path) -> None:
    store_in(dir).save_in_background(int(state["step"]), state, write)
