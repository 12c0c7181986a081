"""What each of the saver's calls on a disk is for an `s3://` URL.

So a store keeps the layout and the protocol that it has on a bucket's mount.
"""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from . import _disk, _full_disk, _lookup, _manifest, _mount, _staging, _stamp, _verify
from ._errors import log
from ._key import Key
from ._parallel import run_all
from ._staging import Lock
from ._transfer import abort_uploads, delete_below, download, upload, uploads_below

T = TypeVar("T")

# `Path` turns the two slashes into one.
_URL = re.compile(r"s3://?([^/]+)/*(.*?)/*", re.DOTALL)
#: The lock files that this process holds. A bucket has no locks, so that is all there is to them.
_held: set[Key] = set()


def key_of(path: str | os.PathLike[str]) -> Key | None:
    match = _URL.fullmatch(str(path) if isinstance(path, Key) else os.fspath(path))
    return Key(match[1], match[2]) if match else None


def as_path(key: Key) -> Path:
    return cast(Path, key)


def location(path: str | os.PathLike[str]) -> Path:
    key = key_of(path)
    return as_path(key) if key else _disk.local_path(path)


@contextmanager
def local_folder() -> Iterator[Path]:
    """An empty, private one. If the process is killed, the next to need one removes it."""
    scratch = Path(tempfile.gettempdir())
    _staging.sweep(scratch)
    with _staging.staging(scratch) as folder:
        folder.chmod(0o700)
        with _full_disk.reporting_full_disk(scratch, probe_in=folder):
            yield folder


def fetch(folder: Key, names: list[str], local: Path) -> None:
    run_all((partial(download, folder / name, local / name) for name in names), threaded=True)


def _in_place_of(call: Any) -> Callable[[T], T]:
    """A `Key` is no `Path` to a type checker, which would therefore refuse `register`."""
    return cast("Callable[[T], T]", call.register(Key))


@_in_place_of(_verify.readable)
@contextmanager
def _local_copy(source: Key) -> Iterator[Path]:
    """Of an object, or of a checkpoint's manifest and the files that it lists."""
    with local_folder() as scratch:
        local, entries = scratch / (source.name or "bucket"), []
        with suppress(ValueError):  # The check of the copy says what is wrong with the manifest.
            if download(source / _manifest.NAME, local / _manifest.NAME):
                entries = _manifest.read(local).entries
            elif download(source / _stamp.DCP_METADATA, local / _stamp.DCP_METADATA):
                stamp = _stamp.read(local / _stamp.DCP_METADATA)
                entries = stamp.others if stamp else []
            elif _lookup.is_file(as_path(source)):
                local.rmdir()
                download(source, local)
        fetch(source, [entry.name for entry in entries], local)
        yield local


@_in_place_of(_verify.seems_intact)
def _seems_intact(folder: Key) -> bool:
    """An object that is newer than the manifest would have to be read, and so does not count."""
    entries, found = _manifest.read(as_path(folder)).entries, folder.objects()
    sealed = found.get(_manifest.NAME, {}).get("LastModified")
    own = ((entry, found.get(entry.name)) for entry in entries)
    return all(
        sealed and each and each["Size"] == entry.size and each["LastModified"] <= sealed
        for entry, each in own
    )


@_in_place_of(_disk.remove_tree)
def _remove_tree(folder: Key) -> bool:
    if not folder.name.startswith(_staging.PREFIX):
        abort_uploads(folder)
    try:
        delete_below(folder)
    except OSError as error:
        log.warning("could not remove %s: %s", folder, error)
        return False
    return True


@_in_place_of(_disk.create)
def _create(path: Key, data: bytes = b"\n", *, synced: bool = False) -> None:
    path.write_bytes(data)


@_in_place_of(_lookup.mode_of)
def _mode_of(path: Key, *, follow_symlinks: bool = True) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_mode if follow_symlinks else 0
    return 0


@_in_place_of(_staging.holding)
@contextmanager
def _holding(path: Key) -> Iterator[None]:
    _held.add(path)
    try:
        path.write_bytes(b"\n")
        yield
    finally:
        _held.discard(path)


@_in_place_of(_staging.probing)
@contextmanager
def _probing(folder: Key) -> Iterator[Lock]:
    """As on a mount whose locks bind one host."""
    lock_file, lock = _staging.lock_of(as_path(folder)), Lock.UNKNOWN
    with suppress(OSError):
        if not _lookup.exists(lock_file):
            lock = Lock.GONE
        elif key_of(lock_file) in _held or _staging.maker_runs(as_path(folder)):
            lock = Lock.HELD
        elif _staging.names_its_maker(as_path(folder)):
            lock = Lock.FREE
    yield lock


@_in_place_of(_staging.seconds_still)
def _seconds_still(folder: Key) -> float:
    lock_file = _staging.lock_of(as_path(folder))
    changed: list[Any] = [folder.request("head_object", Key=(folder.parent / lock_file.name).key)]
    for tree in (folder, *(folder.parent / it.name for it in _staging.owned_by(as_path(folder)))):
        changed += tree.objects().values()
        for each in uploads_below(tree):
            own = {"Key": each["Key"], "UploadId": each["UploadId"]}
            changed += tree.request("list_parts", **own).get("Parts", [])
    return time.time() - float(max(each["LastModified"].timestamp() for each in changed))


_disk.names_in.register(Key, Key.names)
_disk.files_below.register(Key, Key.objects)
_disk.copy_to.register(Key, upload)
_disk.folders_below.register(Key, lambda _: [])
_mount.is_bucket.register(Key, lambda _: True)
for _needless in (_disk.sync, _disk.sync_path_to, _disk.make_writable, _full_disk.probe):
    _needless.register(Key, lambda _: None)
