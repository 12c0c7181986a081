"""A savecheck workload. Replace the three bodies with calls to your own code.

To see a failure first, make `save` just `(dir / NAME).write_text(json.dumps(state))`.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

NAME = "checkpoint.json"


def state(version: int) -> Any:
    """What to save: containers, bytes, arrays or tensors. Small, and different for each version."""
    return {"step": version, "weights": [version * index for index in range(2000)]}


def save(state: Any, dir: Path) -> None:
    """Stores `state` under `dir`, which holds the earlier versions. An exception is a failure."""
    descriptor, temp = tempfile.mkstemp(dir=dir)
    try:
        with open(descriptor, "w") as file:
            json.dump(state, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temp, dir / NAME)
    except BaseException:
        os.unlink(temp)
        raise
    folder = os.open(dir, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def load(dir: Path) -> Any:
    """Returns what was saved last. An exception is a refusal."""
    return json.loads((dir / NAME).read_text())
