"""XGBoost's `save_model` returns normally when the end of the file cannot be written."""

import os
import resource
import tempfile

import numpy as np
import xgboost

rows = np.random.default_rng(0).standard_normal((100, 4))
model = xgboost.train({"max_depth": 3}, xgboost.DMatrix(rows, rows.sum(axis=1)), 6)
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/model.ubj"
    model.save_model(path)
    whole = os.path.getsize(path)
    # The kernel now refuses a file's last bytes, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole - 100, resource.RLIM_INFINITY))
    model.save_model(path)
    left = os.path.getsize(path)
assert left < whole
print(f"Reproduced: the save reported success, and left {left} of {whole} bytes.")
