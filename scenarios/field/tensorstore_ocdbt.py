"""A TensorStore transaction that replaces an array in an OCDBT store."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts


def spec(dir: Path) -> Any:
    return {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": f"file://{dir}/store/"}}


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    array = ts.open(spec(dir), create=True, open=True, shape=state.shape, dtype=ts.float32).result()
    with ts.Transaction(atomic=True) as transaction:
        array.with_transaction(transaction).write(state).result()


def load(dir: Path) -> Any:
    return ts.open(spec(dir), read=True).result().read().result()
