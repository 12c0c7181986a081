"""`faiss.write_index` returns normally when the end of the file cannot be written."""

import os
import resource
import tempfile

import faiss
import numpy as np

index = faiss.IndexFlatL2(50)
index.add(np.ones((40, 50), np.float32))
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/vectors.faiss"
    faiss.write_index(index, path)
    whole = os.path.getsize(path)
    # The kernel now refuses a file's last bytes, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole - 100, resource.RLIM_INFINITY))
    faiss.write_index(index, path)
    left = os.path.getsize(path)
assert left < whole
print(f"Reproduced: the save reported success, and left {left} of {whole} bytes.")
