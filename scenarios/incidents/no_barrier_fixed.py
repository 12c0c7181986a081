"""The main process saves, and then every rank waits."""

from pathlib import Path
from typing import Any

from no_barrier import MODEL, join_group, load, state

__all__ = ["load", "save", "state"]


def save(state: dict[str, Any], dir: Path) -> None:
    accelerator = join_group(state)
    if accelerator.is_main_process:
        accelerator.unwrap_model(MODEL).save_pretrained(dir)
    accelerator.wait_for_everyone()
