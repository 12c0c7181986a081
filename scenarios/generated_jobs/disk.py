"""A generated job's file operations. Before each, the job can send itself a real signal."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

#: For the truth: the signal to send at each numbered moment, and a pipe on which to tell of events.
strikes: dict[int, int] = {}
witness: int | None = None
_moments = 0


def moment() -> None:
    global _moments
    _moments += 1
    if _moments in strikes:
        tell("struck", _moments)
        os.killpg(0, strikes[_moments])


def tell(event: str, number: int) -> None:
    if witness is not None:
        os.write(witness, f"{event} {number}\n".encode())


def write(path: Path, data: bytes, mode: str = "wb") -> None:
    moment()
    with path.open(mode) as file:
        moment()
        file.write(data)


def temp_for(path: Path, pattern: str) -> Path:
    name = pattern.format(name=path.name, pid=os.getpid(), random=secrets.token_hex(3))
    return path.with_name(name)


def put(path: Path, data: bytes, pattern: str) -> None:
    temp = temp_for(path, pattern)
    write(temp, data)
    rename(temp, path)


def rename(source: Path, target: Path) -> None:
    moment()
    source.rename(target)


def remove(path: Path) -> None:
    """A folder loses its name first, so that no half of it is ever seen."""
    if path.is_dir():
        trash = path.with_name("trash")
        shutil.rmtree(trash, ignore_errors=True)
        rename(path, trash)
        shutil.rmtree(trash)
    else:
        moment()
        path.unlink(missing_ok=True)
