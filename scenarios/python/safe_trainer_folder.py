"""The disk's side of the Hugging Face adapter, without the seconds that a `Trainer` takes to start.

Versions 1 and 2 are saves of one step, as are 3 and 4. One checkpoint is kept, and a callback adds
a file to each.
"""

from pathlib import Path

from savecheck.safe import _trainer_folder as folders
from savecheck.safe._trainer_resume import choose
from savecheck.safe._trainer_saves import Rotation, Saves

NAMES = ("training_args.bin", "optimizer.pt", "trainer_state.json", "average")


def state(version: int) -> list[str]:
    return [str(version)] * len(NAMES)


def save(state: list[str], dir: Path) -> None:
    saves, folder = Saves(), dir / f"run/checkpoint-{(int(state[0]) + 1) // 2}"
    with saves.writing(folder, before_callbacks=True):
        folder.mkdir(exist_ok=True)
        (folder / NAMES[0]).write_text(state[0])
        folders.sign(folder)
        for name, text in zip(NAMES[1:3], state[1:3]):
            (folder / name).write_text(text)
    saves.rotate(folder, Rotation(limit=1))
    (folder / NAMES[3]).write_text(state[3])
    saves.after_callbacks(folder)


def load(dir: Path) -> list[str]:
    folder = Path(choose(dir / "run", True, set(), only_model=True))
    return [(folder / name).read_text() for name in NAMES]
