"""An output stream of pyarrow, over the last checkpoint."""

import pickle
from typing import Any

from pyarrow import fs


def state(version: int) -> list[bytes]:
    """Large enough for several parts."""
    return [bytes([version + layer]) * (6 << 20) for layer in range(3)]


def save(state: list[bytes], dir: str) -> None:
    bucket, path = fs.FileSystem.from_uri(f"{dir}/model.pkl")
    with bucket.open_output_stream(path) as stream:
        pickle.dump(state, stream)


def load(dir: str) -> Any:
    bucket, path = fs.FileSystem.from_uri(f"{dir}/model.pkl")
    with bucket.open_input_stream(path) as stream:
        return pickle.loads(stream.read())
