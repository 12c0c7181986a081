"""`torch.save` into a writer of the S3 connector for PyTorch."""

import os
from typing import Any

import torch
from s3torchconnector import S3Checkpoint


def state(version: int) -> list[torch.Tensor]:
    """Large enough that it is still being written when the first part arrives."""
    return [torch.full((3 << 19,), version + layer / 8) for layer in range(8)]


def save(state: list[torch.Tensor], dir: str) -> None:
    with S3Checkpoint(os.environ["AWS_REGION"]).writer(f"{dir}/model.pt") as file:
        torch.save(state, file)


def load(dir: str) -> Any:
    with S3Checkpoint(os.environ["AWS_REGION"]).reader(f"{dir}/model.pt") as file:
        return torch.load(file)  # type: ignore[arg-type]
