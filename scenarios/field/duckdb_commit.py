"""A DuckDB transaction that replaces a table's rows."""

from pathlib import Path
from typing import Any

import duckdb


def state(version: int) -> Any:
    return [(row, version) for row in range(50)]


def save(state: Any, dir: Path) -> None:
    with duckdb.connect(dir / "runs.duckdb", config={"threads": 1}) as db:
        db.begin()
        db.execute("CREATE OR REPLACE TABLE rows (row INTEGER, version INTEGER)")
        db.executemany("INSERT INTO rows VALUES (?, ?)", state)
        db.commit()


def load(dir: Path) -> Any:
    with duckdb.connect(dir / "runs.duckdb", read_only=True, config={"threads": 1}) as db:
        return db.execute("SELECT * FROM rows ORDER BY row").fetchall()
