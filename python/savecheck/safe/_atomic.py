"""Replaces one file or folder in one step, under the name that it has."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import _staging, _swap
from ._disk import (
    REFUSED,
    files_below,
    local_path,
    make_folder,
    names_in,
    refuse_to_save_on_windows,
    sync,
    sync_path_to,
)
from ._errors import CheckpointError
from ._full_disk import reporting_full_disk
from ._key import Key
from ._lookup import exists, is_dir, is_file, is_symlink
from ._mount import is_bucket
from ._parallel import run_all
from ._permissions import inherit, make_private
from ._seal import refuse_cut_files, refuse_open_files, sync_names
from ._transfer import upload
from ._url import as_path, key_of, local_folder


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write a file or a folder at. When the block ends, that is at `path` and on
    the disk. If the block raises, nothing has changed.

    What it gives is an empty folder if `path` is a folder or ends in a slash. Otherwise nothing is
    there yet. Entries of a folder that are not written again stay.
    """
    refuse_to_save_on_windows()
    if key := key_of(path):
        with _one_object(key, is_a_folder=str(path).endswith("/")) as temp:
            yield temp
        return
    given = local_path(path)
    target = real_target(given)
    with reporting_full_disk(target.parent), staging_in(target.parent) as staged:
        # The name is the given one, since a writer may choose its format by the suffix.
        temp = staged / "new" / (target.name if given.name in ("", "..") else given.name)
        temp.parent.mkdir()
        if is_dir(target) or os.fspath(path).endswith("/"):
            refuse_unless_atomic(target, staged)
            temp.mkdir()
        with reporting_full_disk(target.parent, probe_in=staged):
            yield temp
        _check_written(temp)
        if is_dir(temp):
            if not files_below(temp):
                raise CheckpointError(f"the writer wrote no file into the folder for {target}")
            if not is_dir(target):
                refuse_unless_atomic(target, staged)
        settle(temp, target)
        commit(temp, target, staged)


def _check_written(temp: Path) -> None:
    if (written := names_in(temp.parent)) != [temp.name]:
        raise CheckpointError(
            f"the writer was to write {temp.name!r} and nothing beside it, but left {written}"
        )
    refuse_open_files(temp.parent)
    if is_symlink(temp) or not (is_dir(temp) or is_file(temp)):
        raise CheckpointError(f"the writer left a link or a special file at {temp.name!r}")


@contextmanager
def _one_object(key: Key, *, is_a_folder: bool) -> Iterator[Path]:
    refusal = _swap.not_atomic(as_path(key), "a bucket replaces only one object in one step")
    if is_a_folder or not key.name:
        raise refusal
    with local_folder() as scratch:
        yield (temp := scratch / key.name)
        _check_written(temp)
        if is_dir(temp):
            raise refusal
        refuse_cut_files(scratch, [temp.name])
        upload(key, temp)


def real_target(given: Path) -> Path:
    """Follows links, and makes the folders above."""
    if not is_symlink(given):
        make_folder(given.parent)
    target = Path(os.path.realpath(given))
    if not is_dir(target.parent) or is_symlink(target):
        raise CheckpointError(f"{given} is a link to {target}, which leads nowhere: is it mounted?")
    if exists(target) and not (is_file(target) or is_dir(target)):
        raise CheckpointError(f"{given} is neither a file nor a folder, so it cannot be replaced")
    return target


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    _staging.sweep(folder)
    with _staging.staging(folder) as staged:
        make_private(staged)  # What is replaced may be private.
        yield staged


def why_not_atomic(folder: Path, staged: Path) -> str | None:
    """`staged` is beside the folder."""
    if is_bucket(staged):
        return "a bucket cannot rename a folder in one step"
    if is_dir(folder) and folder.stat().st_dev != staged.stat().st_dev:
        return "it is a mount point"
    if is_dir(folder) and names_in(folder) and not _swap.is_possible(staged):
        return "this filesystem cannot exchange two folders, or has no hard links"
    return None


def refuse_unless_atomic(folder: Path, staged: Path) -> None:
    if why := why_not_atomic(folder, staged):
        raise _swap.not_atomic(folder, why)


def settle(temp: Path, target: Path) -> None:
    """Checks what was written, gives it the permissions of what it replaces, and syncs it."""
    is_folder = is_dir(temp)
    files = [Path(file.path) for file in files_below(temp).values()] if is_folder else [temp]
    files = [file for file in files if stat.S_ISREG(file.lstat().st_mode)]
    refuse_cut_files(temp.parent, (str(file.relative_to(temp.parent)) for file in files))
    inherit(temp, target)
    run_all((partial(sync, file) for file in files), threaded=len(files) > 1)
    if is_folder:
        sync_names(temp)


def commit(temp: Path, target: Path, staged: Path, obsolete: Collection[str] = ()) -> None:
    """`obsolete` names the entries of a folder that are not to stay."""
    _staging.confirm_whole(staged)
    # A folder that exists stays the same folder where it can: it may be someone's working one.
    if is_dir(target) and (names_in(target) or _swap.is_possible(staged)):
        _swap.replace_folder(temp, target, staged, obsolete)
    else:
        try:
            temp.replace(target)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):  # A rival has made it meanwhile.
                _swap.replace_folder(temp, target, staged, obsolete)
            elif error.errno in (*REFUSED, errno.EBUSY):
                raise _swap.not_atomic(target, f"it cannot be renamed: {error.strerror}") from error
            else:
                raise
    sync(target.parent)
    sync_path_to(target.parent)
