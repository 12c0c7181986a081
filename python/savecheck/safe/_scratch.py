"""Lets a writer work on a local disk, and copies its files to the store with every result checked.

A network filesystem may report a lost write only to `close`, once. Some writers never look.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import _staging
from ._full_disk import reporting_full_disk
from ._seal import name_in_manifest, walk


@contextmanager
def by_way_of(scratch: Path | None, folder: Path) -> Iterator[Path]:
    """An empty folder, whose files are in `folder` once the block has ended."""
    if scratch is None:
        yield folder
        return
    with ExitStack() as stack:
        with reporting_full_disk(scratch):
            scratch.mkdir(parents=True, exist_ok=True)
            _staging.sweep(scratch)
            local = stack.enter_context(_staging.staging(scratch, label=""))
        with reporting_full_disk(scratch, probe_in=local):
            yield local
        for child in walk(local):
            if child.is_dir(follow_symlinks=False):
                (folder / Path(child.path).relative_to(local)).mkdir()
            else:
                shutil.copyfile(child.path, folder / name_in_manifest(local, child))
