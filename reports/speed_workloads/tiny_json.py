"""A tiny JSON saver. Run as a script, it is the training job that ckpt-chaos wants."""

import json
import sys
from pathlib import Path
from typing import Any


def state(version: int) -> dict[str, Any]:
    return {"step": version, "weights": [version * index for index in range(50)]}


def save(state: dict[str, Any], dir: Path) -> None:
    with open(dir / "state.json", "w") as file:
        json.dump(state, file)


def load(dir: Path) -> Any:
    return json.loads((dir / "state.json").read_text())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    done = load(folder)["step"] if (folder / "state.json").exists() else 0
    for step in range(done + 1, 11):
        save(state(step), folder)
