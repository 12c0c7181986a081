"""Saves `FILES` tiny files into a new folder, syncs each, and renames the folder."""

import os
import shutil
from pathlib import Path

FILES = int(os.environ["FILES"])


def state(version: int) -> list[str]:
    return [f"{version} {file}" for file in range(FILES)]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def save(state: list[str], dir: Path) -> None:
    shutil.rmtree(dir / "tmp", ignore_errors=True)
    (dir / "tmp").mkdir()
    for name, text in enumerate(state):
        with open(dir / "tmp" / str(name), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    sync(dir / "tmp")
    (dir / "tmp").rename(dir / f"step-{state[0].split()[0]}")
    sync(dir)


def load(dir: Path) -> list[str]:
    newest = max(dir.glob("step-*"))
    return [(newest / str(name)).read_text() for name in range(FILES)]
