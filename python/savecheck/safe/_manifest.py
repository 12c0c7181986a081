"""The manifest: the name, size and checksum of each file. docs/safe-saver.md has the format."""

from __future__ import annotations

import json
import math
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ._disk import patiently
from ._lookup import is_file

NAME = "savecheck-manifest.json"
FORMAT = 1


class Entry(NamedTuple):
    name: str
    size: int
    checksum: str


class Manifest(NamedTuple):
    entries: list[Entry]
    loss: float | None
    #: In a `Trainer` whose callbacks write into checkpoints, "pending" or "done".
    callbacks: str | None


def is_valid_name(name: str) -> bool:
    """Whether this is a relative path in UTF-8 that stays inside its folder."""
    if any(char in "\0\\" or "\ud800" <= char <= "\udfff" for char in name):
        return False
    return all(part not in ("", ".", "..") for part in name.split("/"))


def is_in(folder: Path) -> bool:
    try:
        return is_file(folder / NAME)
    except PermissionError:
        return False  # Such as `lost+found`, in a store at the top of a disk.


def encode(
    step: int | None,
    entries: Iterable[Entry],
    loss: float | None = None,
    callbacks: str | None = None,
) -> bytes:
    files = [entry._asdict() for entry in sorted(entries)]
    fields = {"format": FORMAT, "step": step, "loss": loss, "callbacks": callbacks, "files": files}
    given = {key: value for key, value in fields.items() if value is not None}
    return f"{json.dumps(given, indent=2)}\n".encode()


def read(folder: Path) -> Manifest:
    path = folder / NAME
    # Opening a pipe would block.
    if not stat.S_ISREG(patiently(path.stat).st_mode):
        raise ValueError("it is not a regular file")
    return parse(patiently(path.read_bytes))


def parse(text: bytes) -> Manifest:
    """Raises `ValueError`, with the reason, for anything but a manifest of this format."""
    try:
        manifest = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from error
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if type(version) is not int:
        raise ValueError("it has no format number")
    if version != FORMAT:
        raise ValueError(f"it has format {version}, and this savecheck reads format {FORMAT}")
    files = manifest.get("files")
    if not isinstance(files, list):
        raise ValueError("it has no list of files")
    if not files:
        raise ValueError("it lists no file")
    loss = manifest.get("loss")
    has_loss = isinstance(loss, float) and math.isfinite(loss)
    entries = [_entry(file) for file in files]
    return Manifest(entries, loss if has_loss else None, manifest.get("callbacks"))


def _entry(file: object) -> Entry:
    fields = file if isinstance(file, dict) else {}
    name, size, checksum = (fields.get(key) for key in Entry._fields)
    if not (isinstance(name, str) and type(size) is int and isinstance(checksum, str)):
        raise ValueError("an entry lacks its name, size or checksum")
    if not is_valid_name(name):
        raise ValueError(f"{name!r} is not a name inside the checkpoint")
    return Entry(name, size, checksum)
