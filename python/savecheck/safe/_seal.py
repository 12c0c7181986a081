"""Gets what a writer left in a folder onto the disk, and describes it."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import _manifest
from ._checksum import checksums
from ._errors import CheckpointError
from ._manifest import Entry


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network filesystems have no fsync for folders.
        if error.errno != errno.EINVAL or not path.is_dir():
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Everything below the folder. Unlike `os.walk`, it does not pass over errors."""
    with os.scandir(folder) as listing:
        children = sorted(listing, key=lambda child: child.name)
    for child in children:
        yield child
        if child.is_dir(follow_symlinks=False):
            yield from walk(Path(child.path))


def seal_files(folder: Path) -> list[Entry]:
    """Syncs and checksums every file, both at once: one waits for the disk, one for the CPU."""
    children = [child for child in walk(folder) if not child.is_dir(follow_symlinks=False)]
    names = [name_in_manifest(folder, child) for child in children]
    files = [(Path(child.path), child.stat().st_size) for child in children]
    syncs = [partial(sync, path) for path, _ in files]
    sums = checksums(files, meanwhile=syncs)
    return [Entry(name, size, checksum) for name, (_, size), checksum in zip(names, files, sums)]


def name_in_manifest(folder: Path, child: os.DirEntry[str]) -> str:
    name = Path(child.path).relative_to(folder).as_posix()
    if not child.is_file(follow_symlinks=False):
        raise CheckpointError(f"{name!r} is a link or a special file: a checkpoint holds neither")
    if name == _manifest.NAME:
        raise CheckpointError(f"{name!r} is reserved for the checkpoint's own manifest")
    if not _manifest.is_valid_name(name):
        raise CheckpointError(f"{name!r} has a backslash or is not UTF-8: rename that file")
    return name


def seal_folder(folder: Path, step: int, entries: list[Entry]) -> None:
    """Adds the manifest, and syncs it and every name."""
    if not entries:
        raise CheckpointError(f"the save of step {step} wrote no file into its folder")
    manifest = _manifest.write(folder, step, entries)
    sync(manifest)
    for child in walk(folder):
        if child.is_dir(follow_symlinks=False):
            sync(Path(child.path))
    sync(folder)


def sync_path_to(folder: Path) -> None:
    """Syncs the folders above this one: this save, or a dead one, may have made any of them."""
    folder = folder.resolve()
    device = folder.stat().st_dev
    for parent in folder.parents:
        if parent.stat().st_dev != device or not os.access(parent, os.R_OK | os.W_OK):
            return
        sync(parent)
