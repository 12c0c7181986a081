"""`torch.save` into a file of s3fs, over the last checkpoint."""

from typing import Any

import s3fs
import torch


def state(version: int) -> list[torch.Tensor]:
    """Large enough for several parts."""
    return [torch.full((3 << 19,), version + layer / 8) for layer in range(2)]


def save(state: list[torch.Tensor], dir: str) -> None:
    with s3fs.S3FileSystem().open(f"{dir}/model.pt", "wb", block_size=5 << 20) as file:
        torch.save(state, file)


def load(dir: str) -> Any:
    with s3fs.S3FileSystem().open(f"{dir}/model.pt") as file:
        return torch.load(file)
