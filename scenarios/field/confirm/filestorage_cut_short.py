"""OpenCV's `FileStorage` raises nothing when the file cannot be written."""

import os
import resource
import tempfile

import cv2
import numpy as np

matrix = np.random.default_rng(0).standard_normal((40, 50))
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/camera.yml"
    storage = cv2.FileStorage(path, cv2.FILE_STORAGE_WRITE)
    storage.write("matrix", matrix)
    storage.release()
    whole = os.path.getsize(path)
    # The kernel now refuses a file's last bytes, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole - 100, resource.RLIM_INFINITY))
    storage = cv2.FileStorage(path, cv2.FILE_STORAGE_WRITE)
    storage.write("matrix", matrix)
    storage.release()
    left = os.path.getsize(path)
assert left < whole
print(f"Reproduced: the save reported success, and left {left} of {whole} bytes.")
