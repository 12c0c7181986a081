"""`trainer.save_model`, which replaces a model in one step wherever the storage can.

Unlike `atomic` it never refuses, since it may be the only save of a long run.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import _atomic, _staging, _swap
from ._disk import make_folder, names_in, sync, sync_path_to
from ._errors import CheckpointError
from ._full_disk import reporting_full_disk
from ._lookup import is_dir
from ._trainer_folder import SHARD

_INDEX = ".index.json"


@contextmanager
def replacing_model(given: Path) -> Iterator[Path]:
    folder = _atomic.real_target(given)
    with reporting_full_disk(folder.parent), ExitStack() as stack:
        is_inside = is_dir(folder) and (
            os.path.ismount(folder) or not os.access(folder.parent, os.W_OK)
        )
        staged = stack.enter_context(_atomic.staging_in(folder if is_inside else folder.parent))
        is_atomic = not (is_inside or _atomic.why_not_atomic(folder, staged))
        temp = staged / "new" / folder.name
        temp.mkdir(parents=True)
        with reporting_full_disk(folder.parent, probe_in=staged):
            yield temp
        written = names_in(temp)
        _staging.confirm_whole(staged)
        if written:
            _atomic.settle(temp, folder)
            has_weights = any(name.endswith((".safetensors", ".bin")) for name in written)
            stale = [name for name in names_in(folder) if has_weights and SHARD.fullmatch(name)]
            obsolete = {name for name in stale if name not in written}
            if not (is_atomic and _in_one_step(temp, folder, staged, obsolete)):
                _file_by_file(temp, folder, obsolete)
        _keep_the_siblings(temp, folder)


def _in_one_step(temp: Path, folder: Path, staged: Path, obsolete: set[str]) -> bool:
    with suppress(CheckpointError):  # Such as another user's file, to which no link may be made.
        _atomic.commit(temp, folder, staged, obsolete)
        return True
    return False


def _file_by_file(temp: Path, folder: Path, obsolete: set[str]) -> None:
    """Each file is whole. Old and new shards never load together: their index is gone meanwhile."""
    make_folder(folder)
    last = temp.with_name(f"{temp.name}{_INDEX}")
    last.mkdir()
    for name in names_in(temp):
        if name.endswith(_INDEX):
            (temp / name).rename(last / name)
            (folder / name).unlink(missing_ok=True)
    sync(folder)
    _swap.move_into(temp, folder)
    _swap.move_into(last, folder)
    last.rmdir()
    for name in obsolete:
        (folder / name).unlink(missing_ok=True)
    sync_path_to(folder)


def _keep_the_siblings(temp: Path, folder: Path) -> None:
    """A subclass may write beside the folder that it is given, as to `f"{output_dir}-ema"`."""
    for name in names_in(temp.parent):
        if name != temp.name:
            new, old = temp.with_name(name), folder.with_name(name)
            _atomic.settle(new, old)
            if is_dir(new):
                _file_by_file(new, old, set())
            else:
                new.replace(old)
                sync(old.parent)
