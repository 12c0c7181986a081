"""polars' `write_parquet` over the last file."""

from pathlib import Path
from typing import Any

import polars as pl


def state(version: int) -> Any:
    return {"row": list(range(600)), "loss": [version + row / 7 for row in range(600)]}


def save(state: Any, dir: Path) -> None:
    pl.DataFrame(state).write_parquet(dir / "table.parquet")


def load(dir: Path) -> Any:
    return pl.read_parquet(dir / "table.parquet").to_dict(as_series=False)
