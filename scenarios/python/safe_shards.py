"""The safe saver at its most exposed, with no package needed.

It keeps one checkpoint, makes its own folders, and loads whichever shards it finds. With
`--ranks`, each rank saves some of the shards.
"""

import os
import random
from pathlib import Path

from savecheck import safe

Shards = dict[str, bytes]
ROOT = "run/checkpoints"


def state(version: int) -> Shards:
    return {"step": b"%d" % version, "weights": random.Random(version).randbytes(6000)}


def store_in(dir: Path) -> safe.Store:
    rank, count = int(os.environ["SAVECHECK_RANK"]), int(os.environ["SAVECHECK_RANKS"])
    return safe.Store(dir / ROOT, keep=1, ranks=safe.Ranks(rank, count, job="job"))


def write(state: Shards, folder: Path) -> None:
    rank, count = int(os.environ["SAVECHECK_RANK"]), int(os.environ["SAVECHECK_RANKS"])
    (folder / "shards").mkdir()
    for name in sorted(state)[rank::count]:
        (folder / "shards" / name).write_bytes(state[name])


def save(state: Shards, dir: Path) -> None:
    with store_in(dir).save(int(state["step"])) as folder:
        write(state, folder)


def read(folder: Path) -> Shards:
    return {shard.name: shard.read_bytes() for shard in folder.glob("shards/*")}


def load(dir: Path) -> Shards:
    return safe.Store(dir / ROOT).load(read)
