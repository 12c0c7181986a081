"""A Keras run that `BackupAndRestore` resumes: job_keras.py DIR"""

import sys
from pathlib import Path

import keras
import numpy as np

out = Path(sys.argv[1])
keras.utils.set_random_seed(0)
rows = np.random.default_rng(0).standard_normal((8, 16), np.float32)
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(8)])
model.compile(optimizer="adam", loss="mse")
backup = keras.callbacks.BackupAndRestore(out / "backup", double_checkpoint=True)
model.fit(rows, rows[:, :8], epochs=4, shuffle=False, verbose=0, callbacks=[backup])
(out / "final.bin").write_bytes(b"".join(weights.tobytes() for weights in model.get_weights()))
