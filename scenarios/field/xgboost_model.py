"""XGBoost's `save_model` over the last model."""

from pathlib import Path
from typing import Any

import numpy as np
import xgboost


def state(version: int) -> Any:
    rows = np.random.default_rng(version).standard_normal((100, 4))
    data = xgboost.DMatrix(rows, rows.sum(axis=1), nthread=1)
    return xgboost.train({"nthread": 1, "max_depth": 3}, data, 6).save_raw()


def save(state: Any, dir: Path) -> None:
    xgboost.Booster(model_file=state).save_model(dir / "model.ubj")


def load(dir: Path) -> Any:
    return xgboost.Booster(model_file=dir / "model.ubj").save_raw()
