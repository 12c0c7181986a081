"""OpenCV's `FileStorage`, which writes a matrix over the last file."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    storage = cv2.FileStorage(str(dir / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    if not storage.isOpened():
        raise OSError("cannot open camera.yml")
    storage.write("matrix", state)
    storage.release()


def load(dir: Path) -> Any:
    storage = cv2.FileStorage(str(dir / "camera.yml"), cv2.FILE_STORAGE_READ)
    matrix = storage.getNode("matrix").mat()
    if matrix is None:
        raise KeyError("matrix")
    return matrix
