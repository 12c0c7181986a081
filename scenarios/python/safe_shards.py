"""The safe saver at its most exposed, with no package needed.

It keeps one checkpoint, makes its own folders, and loads whichever shards it finds. With
`--ranks`, each rank saves some of the shards, and with `--load-ranks` the ranks load together.
"""

import os
import random
from pathlib import Path

from savecheck import safe

Shards = dict[str, bytes]
ROOT = "run/checkpoints"


def state(version: int) -> Shards:
    return {"step": b"%d" % version, "weights": random.Random(version).randbytes(6000)}


def ranks() -> safe.Ranks:
    rank, count = os.environ.get("SAVECHECK_RANK", "0"), os.environ.get("SAVECHECK_RANKS", "1")
    return safe.Ranks(int(rank), int(count), job="job")


def store_in(dir: Path) -> safe.Store:
    return safe.Store(dir / ROOT, keep=1, ranks=ranks())


def write(state: Shards, folder: Path) -> None:
    (folder / "shards").mkdir()
    for name in sorted(state)[ranks().rank :: ranks().count]:
        (folder / "shards" / name).write_bytes(state[name])


def save(state: Shards, dir: Path) -> None:
    with store_in(dir).save(int(state["step"])) as folder:
        write(state, folder)


def read(folder: Path) -> Shards:
    return {shard.name: shard.read_bytes() for shard in folder.glob("shards/*")}


def load(dir: Path) -> Shards:
    return store_in(dir).load(read)
