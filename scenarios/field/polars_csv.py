"""polars' `write_csv` over the last file."""

from pathlib import Path
from typing import Any

import polars as pl


def state(version: int) -> Any:
    return {"row": list(range(600)), "loss": [version + row / 7 for row in range(600)]}


def save(state: Any, dir: Path) -> None:
    pl.DataFrame(state).write_csv(dir / "table.csv")


def load(dir: Path) -> Any:
    return pl.read_csv(dir / "table.csv").to_dict(as_series=False)
