"""The same download, under another name until its checksum is the published one."""

import hashlib
from pathlib import Path
from typing import Any

from download import download, load, published, state

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    body, partial = published(state), dir / "model.pt.partial"
    checksum = hashlib.sha256(body).digest()
    download(body, partial)
    if hashlib.sha256(partial.read_bytes()).digest() != checksum:
        raise OSError("the download does not have the published checksum")
    partial.replace(dir / "model.pt")
