"""An LMDB transaction that replaces two values."""

from pathlib import Path
from typing import Any

import lmdb


def state(version: int) -> Any:
    return {b"step": str(version).encode(), b"weights": bytes([version]) * 6000}


def save(state: Any, dir: Path) -> None:
    with lmdb.open(str(dir / "db"), map_size=1 << 20) as db, db.begin(write=True) as transaction:
        for key, value in state.items():
            transaction.put(key, value)


def load(dir: Path) -> Any:
    with lmdb.open(str(dir / "db"), readonly=True, lock=False) as db, db.begin() as transaction:
        return dict(transaction.cursor())
