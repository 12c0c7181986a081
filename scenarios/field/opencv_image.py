"""`cv2.imwrite` over the last PNG, with its result checked."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np


def state(version: int) -> Any:
    return np.random.default_rng(version).integers(0, 256, (48, 48, 3), np.uint8)


def save(state: Any, dir: Path) -> None:
    if not cv2.imwrite(str(dir / "frame.png"), state):
        raise OSError("cannot write frame.png")


def load(dir: Path) -> Any:
    image = cv2.imread(str(dir / "frame.png"))
    if image is None:
        raise OSError("cannot read frame.png")
    return image
