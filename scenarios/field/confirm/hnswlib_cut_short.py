"""hnswlib's `save_index` returns normally when the file cannot be written."""

import os
import resource
import tempfile

import hnswlib
import numpy as np

index = hnswlib.Index("l2", 50)
index.init_index(40)
index.add_items(np.ones((40, 50)))
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/vectors.bin"
    index.save_index(path)
    whole = os.path.getsize(path)
    # The kernel now refuses a file's last bytes, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole - 100, resource.RLIM_INFINITY))
    index.save_index(path)
    left = os.path.getsize(path)
assert left < whole
print(f"Reproduced: the save reported success, and left {left} of {whole} bytes.")
