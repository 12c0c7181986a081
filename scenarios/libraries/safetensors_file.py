"""safetensors' `save_file` over the last checkpoint."""

from pathlib import Path
from typing import Any

from numpy.random import default_rng
from safetensors.numpy import load_file, save_file


def state(version: int) -> dict[str, Any]:
    random = default_rng(version)
    return {name: random.standard_normal((32, 40), "float32") for name in ("encoder", "decoder")}


def save(state: dict[str, Any], dir: Path) -> None:
    save_file(state, dir / "model.safetensors")


def load(dir: Path) -> Any:
    return load_file(dir / "model.safetensors")
