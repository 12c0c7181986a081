"""pyarrow's `write_dataset` with `delete_matching`, of a table in three files."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds


def state(version: int) -> Any:
    return {"row": list(range(600)), "loss": [version + row / 7 for row in range(600)]}


def save(state: Any, dir: Path) -> None:
    ds.write_dataset(
        pa.table(state),
        dir / "table",
        format="parquet",
        max_rows_per_file=200,
        max_rows_per_group=200,
        existing_data_behavior="delete_matching",
        use_threads=False,
    )


def load(dir: Path) -> Any:
    return ds.dataset(dir / "table").to_table().to_pydict()
