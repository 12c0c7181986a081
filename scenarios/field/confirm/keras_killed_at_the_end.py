"""After SIGKILL while Keras's `BackupAndRestore` deletes its backup, the restart goes wrong.

If the folder lists the weights first, `fit` returns an untrained model. Otherwise it trains twice.
"""

import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

import keras
import numpy as np

EPOCHS = 4


def die_between_the_two_removals(event: str, arguments: Any) -> None:
    if event == "os.remove" and os.path.isdir(backup := f"{sys.argv[1]}/backup"):
        left = {"latest.weights.h5", "training_metadata.json"} & set(os.listdir(backup))
        if len(left) == 1:
            os.kill(os.getpid(), signal.SIGKILL)


def train(folder: str) -> int:
    """Returns how many updates the weights have had. Each epoch makes one."""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    backup = keras.callbacks.BackupAndRestore(f"{folder}/backup", double_checkpoint=True)
    model.fit(np.ones((8, 4)), np.ones(8), epochs=EPOCHS, verbose=0, callbacks=[backup])
    return int(model.optimizer.iterations.numpy())


if len(sys.argv) > 1:
    sys.addaudithook(die_between_the_two_removals)
    train(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        assert subprocess.run([sys.executable, __file__, folder]).returncode == -signal.SIGKILL
        updates = train(folder)
    assert updates != EPOCHS
    print(f"Reproduced: a run of {EPOCHS} epochs has trained for {updates}.")
