"""`joblib.dump` over the last file."""

from pathlib import Path
from typing import Any

import joblib
import numpy as np


def state(version: int) -> Any:
    return np.random.default_rng(version).standard_normal((40, 50), np.float32)


def save(state: Any, dir: Path) -> None:
    joblib.dump(state, dir / "model.joblib")


def load(dir: Path) -> Any:
    return joblib.load(dir / "model.joblib")
