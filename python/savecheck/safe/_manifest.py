"""The manifest: the name, size and checksum of each file. docs/safe-saver.md has the format."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

NAME = "savecheck-manifest.json"
FORMAT = 1


class Entry(NamedTuple):
    name: str
    size: int
    checksum: str


def is_valid_name(name: str) -> bool:
    """Whether this is a relative path in UTF-8 that stays inside its folder."""
    if any(char in "\0\\" or "\ud800" <= char <= "\udfff" for char in name):
        return False
    return all(part not in ("", ".", "..") for part in name.split("/"))


def write(folder: Path, step: int, entries: Iterable[Entry]) -> Path:
    files = [entry._asdict() for entry in sorted(entries)]
    text = json.dumps({"format": FORMAT, "step": step, "files": files}, indent=2)
    path = folder / NAME
    path.write_bytes(f"{text}\n".encode())
    return path


def read(folder: Path) -> list[Entry]:
    """Raises `ValueError`, with the reason, for anything but a manifest of this format."""
    try:
        manifest = json.loads((folder / NAME).read_bytes().decode())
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
    return [_entry(file) for file in files]


def _entry(file: object) -> Entry:
    fields = file if isinstance(file, dict) else {}
    name, size, checksum = (fields.get(key) for key in Entry._fields)
    if not (isinstance(name, str) and type(size) is int and isinstance(checksum, str)):
        raise ValueError("an entry lacks its name, size or checksum")
    if not is_valid_name(name):
        raise ValueError(f"{name!r} is not a name inside the checkpoint")
    return Entry(name, size, checksum)
