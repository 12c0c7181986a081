"""`savecheck.safe` around safetensors, in the background."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from model_state import Tensors, share, state, step_of
from with_safe import load, store_in
from with_safetensors import write_share

__all__ = ["load", "save", "save_in_background", "state"]

# A training loop keeps its store, and with it the buffers of the last snapshot.
kept_store = lru_cache(maxsize=1)(store_in)


def save_in_background(state: Tensors, folder: Path) -> Callable[[], object]:
    store = kept_store(folder)
    store.save_in_background(step_of(state), share(state), write_share)
    return store.wait


def save(state: Tensors, folder: Path) -> None:
    save_in_background(state, folder)()
