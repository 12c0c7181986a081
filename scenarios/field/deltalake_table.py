"""`write_deltalake` with `mode="overwrite"`."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake


def state(version: int) -> Any:
    return {"row": list(range(600)), "loss": [version + row / 7 for row in range(600)]}


def save(state: Any, dir: Path) -> None:
    write_deltalake(dir / "table", pa.table(state), mode="overwrite")


def load(dir: Path) -> Any:
    return DeltaTable(dir / "table").to_pyarrow_table().to_pydict()
