"""LightGBM's `save_model` over the last model."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

ROWS = np.random.default_rng(0).standard_normal((200, 4))


def trained(version: int) -> Any:
    options = {"num_threads": 1, "verbose": -1}
    return lightgbm.train(options, lightgbm.Dataset(ROWS, ROWS.sum(axis=1) * version), 8)


def state(version: int) -> Any:
    return lightgbm.Booster(model_str=trained(version).model_to_string()).model_to_string()


def save(state: Any, dir: Path) -> None:
    lightgbm.Booster(model_str=state).save_model(dir / "model.txt")


def load(dir: Path) -> Any:
    return lightgbm.Booster(model_file=dir / "model.txt").model_to_string()
