"""pyarrow's `write_table` over the last Parquet file."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def state(version: int) -> Any:
    return {"row": list(range(600)), "loss": [version + row / 7 for row in range(600)]}


def save(state: Any, dir: Path) -> None:
    pq.write_table(pa.table(state), dir / "table.parquet")


def load(dir: Path) -> Any:
    return pq.read_table(dir / "table.parquet").to_pydict()
