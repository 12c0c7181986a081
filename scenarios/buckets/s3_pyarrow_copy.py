"""`copy_files` of pyarrow, from a local folder, as Ray Train uploads."""

import tempfile
from pathlib import Path

from pyarrow import fs


def state(version: int) -> bytes:
    return bytes([version]) * 9000


def save(state: bytes, dir: str) -> None:
    with tempfile.TemporaryDirectory() as local:
        Path(local, "model").write_bytes(state)
        fs.copy_files(local, dir)


def load(dir: str) -> bytes:
    bucket, path = fs.FileSystem.from_uri(f"{dir}/model")
    with bucket.open_input_stream(path) as stream:
        return bytes(stream.read())
