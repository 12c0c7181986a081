"""The same chunks, with a manifest of their order, their checksums and the releases that saved."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from chunks import join, split, state

__all__ = ["load", "save", "state"]

RELEASES = f"torch {torch.__version__} and numpy {np.__version__}"


class DamagedChunk(Exception):
    """The bytes are not those that were saved."""


class OtherRelease(Exception):
    """The bytes are right, and these libraries cannot read them."""


def save(state: dict[str, Any], dir: Path) -> None:
    checksums = {}
    for name, chunk in split(state).items():
        (dir / name).write_bytes(chunk)
        checksums[name] = sha256(chunk).hexdigest()
    (dir / "manifest.json").write_text(json.dumps({"releases": RELEASES, "chunks": checksums}))


def verified(file: Path, checksum: str) -> bytes:
    if not file.exists():
        raise DamagedChunk(f"{file.name} is missing")
    chunk = file.read_bytes()
    if sha256(chunk).hexdigest() != checksum:
        raise DamagedChunk(f"{file.name} does not have its checksum")
    return chunk


def load(dir: Path) -> Any:
    manifest = json.loads((dir / "manifest.json").read_text())
    chunks = [verified(dir / name, checksum) for name, checksum in manifest["chunks"].items()]
    try:
        return join(chunks)
    except Exception as error:
        if manifest["releases"] == RELEASES:
            raise
        raise OtherRelease(
            f"the chunks are intact, but were saved with {manifest['releases']}, not {RELEASES}"
        ) from error
