"""`safe.atomic` around several files, in a folder that has checkpoints too."""

import json
from pathlib import Path

from savecheck import safe

NAMES = ("config", "shards/first", "shards/second")


def state(version: int) -> list[str]:
    return [f"{name} {version} " * 300 for name in NAMES]


def save(state: list[str], dir: Path) -> None:
    with safe.atomic(dir / "run") as temp:
        (temp / "shards").mkdir(parents=True)
        for name, data in zip(NAMES, state):
            (temp / name).write_text(json.dumps(data))
        if not (dir / "run").exists():
            (temp / "checkpoint-1").mkdir()
            (temp / "checkpoint-1/weights").write_text("only the first save writes this")


def load(dir: Path) -> list[str]:
    (dir / "run/checkpoint-1/weights").stat()
    return [json.loads((dir / "run" / name).read_text()) for name in NAMES]
