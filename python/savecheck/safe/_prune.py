"""Removes old checkpoints, and of each only the files that its manifest lists."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from . import _layout, _manifest, _staging
from ._disk import (
    beside,
    create,
    files_below,
    folders_below,
    is_listed,
    make_writable,
    names_in,
    remove_tree,
    sync,
)
from ._errors import log
from ._layout import Checkpoint, Slot
from ._lookup import exists, is_symlink
from ._verify import seems_intact


class Retention(NamedTuple):
    last: int | None
    best: int


def prune(root: Path, earlier: list[Slot], loss: float | None, keep: Retention) -> None:
    """`earlier` came before the new checkpoint, which has this loss. No error fails its save."""
    if keep.last is None:
        return
    try:
        own = _own(root, earlier)
    except OSError as error:
        log.warning("could not prune %s: %s", root, error)
        return
    newest_first = [Checkpoint(0, root, loss, pinned=False), *own]

    @cache
    def counts(checkpoint: Checkpoint) -> bool:
        return checkpoint.folder == root or _is_sound(checkpoint.folder)

    # A damaged one stays as long as if it were intact, but takes the place of no other.
    ranked = [(newest_first, keep.last), (_layout.by_loss(newest_first), keep.best)]
    kept = {each for order, count in ranked for each in order[:count]}
    doomed = [each for each in own if not each.pinned and each not in kept]
    if doomed:
        kept = {each for order, count in ranked for each in islice(filter(counts, order), count)}
    for checkpoint in doomed:
        if checkpoint not in kept:
            try:
                _discard(checkpoint.folder)
                beside(checkpoint.folder, _layout.SUSPECT).unlink()
            except FileNotFoundError:
                pass  # It was not suspect, or a rival was first.
            except (OSError, ValueError) as error:
                log.warning("could not prune %s: %s", checkpoint.folder, error)


def suspect(folder: Path) -> None:
    """Tells every later save not to count on this checkpoint. A load does not fail for it."""
    with suppress(OSError):
        create(beside(folder, _layout.SUSPECT))


def _is_sound(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        if not is_listed(beside(folder, _layout.SUSPECT)):
            return seems_intact(folder)
    return False


def _own(root: Path, slots: list[Slot]) -> list[Checkpoint]:
    names = names_in(root)
    own = []
    for slot in slots:
        folder = root / slot.name
        if is_symlink(folder):
            continue
        if checkpoint := _layout.describe(root, slot, names):
            own.append(checkpoint)
        elif exists(folder / _manifest.NAME):
            log.warning("%s is never pruned, because its manifest is unreadable", folder)
    return own


def _discard(folder: Path) -> None:
    """The first step takes the checkpoint out of the store, so a load finds all of it or none."""
    root, marker = folder.parent, beside(folder, _layout.COMMITTED)
    make_writable(folder)
    listed = {_manifest.NAME, *(entry.name for entry in _manifest.read(folder).entries)}
    has_others = not listed.issuperset(files_below(folder))
    if _layout.committed([marker.name]):
        with _staging.staging(root) as note:
            if not has_others:
                _staging.own(note, folder.name)
            marker.unlink()
            sync(root)
    elif has_others:
        folder = folder.rename(f"{folder}.pruned")
    else:
        remove_tree(folder.rename(_staging.fresh_name(root)))
    if has_others:
        _remove_only(listed, folder)
        log.warning("%s holds files that were added to a checkpoint, which has been pruned", folder)


def _remove_only(listed: set[str], folder: Path) -> None:
    for name in listed.intersection(files_below(folder)):
        (folder / name).unlink()
    for below in reversed(folders_below(folder)):
        with suppress(OSError):
            below.rmdir()
