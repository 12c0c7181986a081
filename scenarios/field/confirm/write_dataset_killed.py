"""A pyarrow dataset loads with rows missing, and no error, after SIGKILL during a write."""

import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds


def save(folder: str, version: int) -> None:
    ds.write_dataset(
        pa.table({"version": [version] * 600}),
        folder,
        format="parquet",
        max_rows_per_file=200,
        max_rows_per_group=200,
        existing_data_behavior="delete_matching",
    )


def harm_in(folder: str) -> str | None:
    try:
        rows = ds.dataset(folder).to_table().num_rows
    except pa.ArrowInvalid:
        return None
    return f"{rows} of 600 rows load" if 0 < rows < 600 else None


def save_again_and_again(folder: str, saved: Any) -> None:
    for version in itertools.count(1):
        save(folder, version)
        if version == 1:
            saved.send(True)


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pyarrow.dataset"])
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
