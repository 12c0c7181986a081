"""The names in a store's folder. docs/safe-saver.md describes them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import _manifest
from ._disk import names_in

COMMITTED = ".committed"
PINNED = ".pinned"
#: A load has passed over it.
SUSPECT = ".suspect"

# The last part is only in the name of a folder that a marker commits.
_NAME = re.compile(r"([0-9]{6,19})-step-([0-9]{1,20})(\.[0-9a-f]{16})?")


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint of a store. `loss` is what its save was given."""

    step: int
    folder: Path
    loss: float | None
    pinned: bool


class Slot(NamedTuple):
    """A place in the store's order, as a folder's name gives it."""

    serial: int
    step: int
    name: str
    needs_marker: bool


def slot_of(name: str) -> Slot | None:
    match = _NAME.fullmatch(name)
    return Slot(int(match[1]), int(match[2]), name, bool(match[3])) if match else None


def committed(names: list[str]) -> list[Slot]:
    """Newest first. That is by order of commit, so a run can go back to an earlier step."""
    found = []
    for name in names:
        # A marker counts even without its folder, which is then damage.
        slot = slot_of(name.removesuffix(COMMITTED))
        if slot and slot.needs_marker == name.endswith(COMMITTED):
            found.append(slot)
    return sorted(found, reverse=True)


def next_name(earlier: list[Slot], step: int) -> str:
    return f"{earlier[0].serial + 1 if earlier else 1:06}-step-{step}"


def describe(root: Path, slot: Slot, names: list[str]) -> Checkpoint | None:
    """`None` if no manifest shows the folder to be a checkpoint."""
    folder = root / slot.name
    try:
        manifest = _manifest.read(folder)
    except (ValueError, FileNotFoundError, NotADirectoryError):
        return None
    return Checkpoint(slot.step, folder, manifest.loss, slot.name + PINNED in names)


def checkpoints(root: Path) -> list[Checkpoint]:
    names = names_in(root)
    described = (describe(root, slot, names) for slot in committed(names))
    return [checkpoint for checkpoint in described if checkpoint]


def by_loss(newest_first: list[Checkpoint]) -> list[Checkpoint]:
    """Those that have a loss, the lowest first."""
    scored = [(each.loss, each) for each in newest_first if each.loss is not None]
    return [each for _, each in sorted(scored, key=lambda pair: pair[0])]
