"""After SIGKILL inside a backup, Keras's `BackupAndRestore` trains one epoch twice, in silence."""

import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

import keras
import numpy as np

EPOCHS = 4


def die_before_the_metadata_is_rewritten(event: str, arguments: Any) -> None:
    if event == "open" and str(arguments[0]).endswith("training_metadata.json"):
        path, mode, _ = arguments
        if mode == "w" and os.path.exists(path):
            os.kill(os.getpid(), signal.SIGKILL)


def train(folder: str) -> int:
    """Returns how many updates the weights have had. Each epoch makes one."""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    backup = keras.callbacks.BackupAndRestore(f"{folder}/backup", double_checkpoint=True)
    model.fit(np.ones((8, 4)), np.ones(8), epochs=EPOCHS, verbose=0, callbacks=[backup])
    return int(model.optimizer.iterations.numpy())


if len(sys.argv) > 1:
    sys.addaudithook(die_before_the_metadata_is_rewritten)
    train(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        assert subprocess.run([sys.executable, __file__, folder]).returncode == -signal.SIGKILL
        updates = train(folder)
    assert updates > EPOCHS
    print(f"Reproduced: a run of {EPOCHS} epochs has trained for {updates}.")
