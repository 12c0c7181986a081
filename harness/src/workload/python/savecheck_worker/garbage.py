"""A fifth of the time that a large library takes to import goes into looking for garbage."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARE = (1_000_000, 10, 10)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Thresholds that the block sets for itself stay."""
    usual = gc.get_threshold()
    gc.set_threshold(*RARE)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == RARE[0]:
            gc.set_threshold(*usual)
