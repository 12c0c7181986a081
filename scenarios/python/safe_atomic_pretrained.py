"""`safe.atomic` around `save_pretrained`."""

from pathlib import Path
from typing import Any

import safe_pretrained
from safe_pretrained import MODEL
from transformers import GPT2Model

from savecheck import safe


def state(version: int) -> Any:
    return safe_pretrained.state(version)["weights"]


def save(state: dict[str, Any], dir: Path) -> None:
    MODEL.load_state_dict(state)
    with safe.atomic(dir / "run") as temp:
        MODEL.save_pretrained(temp)


def load(dir: Path) -> dict[str, Any]:
    return dict(GPT2Model.from_pretrained(dir / "run").state_dict())
