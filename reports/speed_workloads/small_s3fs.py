"""`torch.save` of the same 256 KiB, through s3fs."""

from typing import Any

import s3fs
import small_torch
import torch

state = small_torch.state


def save(state: dict[str, Any], dir: str) -> None:
    with s3fs.S3FileSystem().open(f"{dir}/model.pt", "wb") as file:
        torch.save(state, file)


def load(dir: str) -> Any:
    with s3fs.S3FileSystem().open(f"{dir}/model.pt") as file:
        return torch.load(file)
