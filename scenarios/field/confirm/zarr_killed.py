"""A zarr array loads with zeros, and no error, after SIGKILL during an overwrite."""

import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from typing import Any

import numpy as np
import zarr


def save(folder: str, version: int) -> None:
    data = np.full((40, 50), version)
    zarr.create_array(f"{folder}/array.zarr", data=data, chunks=(10, 50), overwrite=True)


def harm_in(folder: str) -> str | None:
    try:
        loaded = np.asarray(zarr.open_array(f"{folder}/array.zarr", mode="r"))
    except FileNotFoundError:
        return None
    return None if loaded.all() else f"{(loaded == 0).sum()} of 2000 values load as zero"


def save_again_and_again(folder: str, saved: Any) -> None:
    for version in itertools.count(1):
        save(folder, version)
        if version == 1:
            saved.send(True)


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["zarr"])
    for kills in range(1, 2001):
        with tempfile.TemporaryDirectory() as folder:
            told, saved = context.Pipe()
            saver = context.Process(target=save_again_and_again, args=(folder, saved))
            saver.start()
            assert told.poll(60)
            time.sleep(random.uniform(0, 0.03))
            saver.kill()
            saver.join()
            if harm := harm_in(folder):
                print(f"Reproduced by SIGKILL number {kills}: {harm}")
                break
    else:
        sys.exit("Not reproduced.")
