"""`cv2.imwrite` returns True when the end of the file cannot be written."""

import os
import resource
import tempfile

import cv2
import numpy as np

image = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/frame.png"
    assert cv2.imwrite(path, image)
    whole = os.path.getsize(path)
    # The kernel now refuses a file's last bytes, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole - 100, resource.RLIM_INFINITY))
    assert cv2.imwrite(path, image)
    left = os.path.getsize(path)
assert left < whole
print(f"Reproduced: the save reported success, and left {left} of {whole} bytes.")
