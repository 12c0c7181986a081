"""`load_from_disk` mixes two datasets, with no error, after SIGKILL during `save_to_disk`."""

import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from typing import Any

import datasets


def save(folder: str, version: int) -> None:
    datasets.disable_progress_bars()
    datasets.Dataset.from_dict({"version": [version] * 600}).save_to_disk(folder, num_shards=2)


def harm_in(folder: str) -> str | None:
    try:
        versions = set(datasets.load_from_disk(folder).to_dict()["version"])
    except (OSError, ValueError):
        return None
    return f"the rows are of the versions {versions}" if len(versions) > 1 else None


def save_again_and_again(folder: str, saved: Any) -> None:
    for version in itertools.count(1):
        save(folder, version)
        if version == 1:
            saved.send(True)


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["datasets"])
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
