"""`Dataset.save_to_disk` in two shards, into the last dataset's folder."""

from pathlib import Path
from typing import Any

import datasets


def state(version: int) -> Any:
    return {"row": list(range(600)), "loss": [version + row / 7 for row in range(600)]}


def save(state: Any, dir: Path) -> None:
    datasets.Dataset.from_dict(state).save_to_disk(dir / "data", num_shards=2)


def load(dir: Path) -> Any:
    return datasets.load_from_disk(dir / "data").to_dict()
