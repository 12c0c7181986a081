"""A checkpoint is downloaded straight to its place, so part of one can stay there."""

import io
import shutil
from pathlib import Path
from typing import Any

import torch


def state(version: int) -> dict[str, Any]:
    torch.manual_seed(version)
    return {"weight": torch.randn(160, 160)}


def published(state: dict[str, Any]) -> bytes:
    """What the server would send."""
    body = io.BytesIO()
    torch.save(state, body)
    return body.getvalue()


def download(body: bytes, target: Path) -> None:
    # Without a buffer a write may take only part of a piece, and copyfileobj does not look.
    with open(target, "wb", buffering=0) as file:
        shutil.copyfileobj(io.BytesIO(body), file)


def save(state: dict[str, Any], dir: Path) -> None:
    download(published(state), dir / "model.pt")


def load(dir: Path) -> Any:
    return torch.load(dir / "model.pt")
