"""Only rank 0 saves."""

import os
from pathlib import Path
from typing import Any

import all_ranks
from all_ranks import load, state

__all__ = ["load", "save", "state"]


def save(state: list[Any], dir: Path) -> None:
    if os.environ["RANK"] == "0":
        all_ranks.save(state, dir)
