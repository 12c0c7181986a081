"""Writes a temp file in `WRITES` blocks of 512 bytes, out of order, syncs it and renames it."""

import os
import random
from pathlib import Path

WRITES = int(os.environ["WRITES"])
ORDER = random.Random(0).sample(range(WRITES), WRITES)


def state(version: int) -> bytes:
    return bytes([version]) * (512 * WRITES)


def save(state: bytes, dir: Path) -> None:
    descriptor = os.open(dir / "new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for start in (512 * block for block in ORDER):
        os.pwrite(descriptor, state[start : start + 512], start)
    os.fsync(descriptor)
    os.close(descriptor)
    (dir / "new").replace(dir / "model")


def load(dir: Path) -> bytes:
    return (dir / "model").read_bytes()
