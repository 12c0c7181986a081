"""`torch.distributed.checkpoint.async_save`, with writer threads and reused staging buffers."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from model_state import DEVICE, Tensors, share, state
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import async_save
from with_dcp import join_ranks, load

__all__ = ["load", "save", "save_in_background", "state"]

THREADS = min(2 * (os.cpu_count() or 1), 16)
# The copy is not left to a thread: as in the other strategies, training may go on at the return.
STAGER = DefaultStager(
    StagingOptions(
        use_pinned_memory=DEVICE == "cuda",
        use_shared_memory=DEVICE == "cuda",
        use_async_staging=False,
        use_non_blocking_copy=DEVICE == "cuda",
    )
)
# torch 2.11 closes this after each save, and then fails the next (pytorch/pytorch#183413).
vars(STAGER._state_dict_stager)["close"] = lambda: None


def save_in_background(state: Tensors, folder: Path) -> Callable[[], object]:
    join_ranks(state)
    writer = FileSystemWriter(folder, thread_count=THREADS)
    future: Any = async_save(share(state), storage_writer=writer, async_stager=STAGER)
    return lambda: future.result()


def save(state: Tensors, folder: Path) -> None:
    save_in_background(state, folder)()
