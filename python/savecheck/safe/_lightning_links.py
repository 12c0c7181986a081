"""`ModelCheckpoint(save_last="link")`, with no moment at which the link is missing or dangles."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ._atomic import staging_in
from ._disk import REFUSED, copy_to, sync


def linkers(trainer: Any) -> list[Any]:
    """Leaves out a subclass that makes the link its own way."""
    return [
        each
        for each in trainer.checkpoint_callbacks
        if getattr(each, "save_last", None) == "link"
        and type(each)._link_checkpoint.__qualname__ == "ModelCheckpoint._link_checkpoint"
    ]


def is_linked_to(trainer: Any, file: Path) -> bool:
    links = (link for each in linkers(trainer) for link in each._find_last_checkpoints(trainer))
    return any(os.path.islink(link) and Path(link).resolve() == file.resolve() for link in links)


def relink(file: Path, link: Path) -> None:
    with staging_in(link.parent) as staged:
        try:
            (staged / "link").symlink_to(os.path.relpath(file, link.parent))
            sync(staged)
        except OSError as error:
            if error.errno not in REFUSED:
                raise
            copy_to(staged / "link", file)  # As Lightning does.
        (staged / "link").replace(link)
        sync(link.parent)
