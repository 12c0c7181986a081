"""Saves `FILES` tiny files into a folder for each version, and then replaces a pointer to it."""

import os
from pathlib import Path

FILES = int(os.environ["FILES"])


def state(version: int) -> list[str]:
    return [str(version)] * FILES


def save(state: list[str], dir: Path) -> None:
    (folder := dir / f"step-{state[0]}").mkdir(exist_ok=True)
    for name, text in enumerate(state):
        (folder / str(name)).write_text(text)
    (dir / "new").write_text(folder.name)
    (dir / "new").replace(dir / "latest")


def load(dir: Path) -> list[str]:
    folder = dir / (dir / "latest").read_text()
    return [(folder / str(name)).read_text() for name in range(FILES)]
