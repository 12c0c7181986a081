"""A Delta table loses a finished commit, or no longer opens, after a power cut on ext4.

Run it as root. A copy of a mounted disk image holds just what a power cut would leave.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake


@contextlib.contextmanager
def mounted(image: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as mount:
        subprocess.run(["mount", "-o", "loop", image, mount], check=True)
        try:
            yield mount
        finally:
            subprocess.run(["umount", "--lazy", mount], check=True)


def load(table: str) -> str:
    try:
        return f"version {DeltaTable(table).to_pyarrow_table()['version'][0]}"
    except Exception as error:
        return repr(error)


with tempfile.TemporaryDirectory() as folder:
    disk, after_cut = f"{folder}/disk", f"{folder}/after-cut"
    subprocess.run(["mkfs.ext4", "-q", disk, "64M"], check=True)
    with mounted(disk) as mount:
        write_deltalake(f"{mount}/table", pa.table({"version": [1]}))
        subprocess.run(["sync", "--file-system", mount], check=True)
        write_deltalake(f"{mount}/table", pa.table({"version": [2]}), mode="overwrite")
        time.sleep(10)
        shutil.copy(disk, after_cut)
    with mounted(after_cut) as mount:
        loaded = load(f"{mount}/table")
if loaded == "version 2":
    sys.exit("Not reproduced.")
print(f"Reproduced: after a power cut 10 s after version 2 was committed, the load gives {loaded}.")
