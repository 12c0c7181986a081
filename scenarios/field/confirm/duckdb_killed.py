"""A DuckDB database no longer opens after SIGKILL during a checkpoint.

A checkpoint rewrites the live metadata block in place, under one checksum. That takes only
microseconds, so this script aims its signal by watching the block. It needs two cores, and
hits about once in a few hundred tries.
"""

import mmap
import os
import signal
import sys
import tempfile

import duckdb

CHECKSUM = slice(12288, 12296)


def save(path: str, version: int) -> None:
    with duckdb.connect(path, config={"threads": 1}) as db:
        for table in range(40):
            db.execute(f"CREATE OR REPLACE TABLE t{table} AS SELECT {version} AS version")


def cache_in_small_pages(path: str) -> None:
    """Linux can end a write only between pages, and one large page could hold the whole block."""
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        while file.read(mmap.PAGESIZE):
            pass


for kills in range(1, 2001):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/runs.duckdb"
        save(path, 1)
        cache_in_small_pages(path)
        if (saver := os.fork()) == 0:
            save(path, 2)
            os._exit(0)
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
            before = view[CHECKSUM]
            while view[CHECKSUM] == before:
                pass
            os.kill(saver, signal.SIGKILL)
        os.waitpid(saver, 0)
        try:
            duckdb.connect(path, config={"threads": 1}).close()
        except duckdb.Error as error:
            print(f"Reproduced by SIGKILL number {kills}: {error}")
            break
else:
    sys.exit("Not reproduced.")
