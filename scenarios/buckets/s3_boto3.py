"""`upload_fileobj` of boto3, over the last checkpoint."""

import io
import pickle
from typing import Any

import boto3

CLIENT = boto3.client("s3")


def state(version: int) -> dict[str, Any]:
    return {"step": version, "weights": [version / (1 + index) for index in range(1000)]}


def _place(dir: str) -> list[str]:
    return f"{dir}/model.pkl".removeprefix("s3://").split("/", 1)


def save(state: dict[str, Any], dir: str) -> None:
    CLIENT.upload_fileobj(io.BytesIO(pickle.dumps(state)), *_place(dir))


def load(dir: str) -> Any:
    CLIENT.download_fileobj(*_place(dir), content := io.BytesIO())
    return pickle.loads(content.getvalue())
