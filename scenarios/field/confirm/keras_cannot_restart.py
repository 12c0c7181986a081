"""After SIGKILL inside a backup, Keras cannot restart, although it has a second checkpoint."""

import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

import keras
import numpy as np

EPOCHS = 4


def die_once_the_metadata_is_emptied(frame: Any, event: str, function: Any) -> None:
    file = getattr(function, "__self__", None)
    if event == "c_call" and function.__name__ == "write":
        name = str(getattr(file, "name", ""))
        if name.endswith("training_metadata.json") and os.path.exists(f"{name}.bkp"):
            os.kill(os.getpid(), signal.SIGKILL)


def train(folder: str) -> None:
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    backup = keras.callbacks.BackupAndRestore(f"{folder}/backup", double_checkpoint=True)
    model.fit(np.ones((8, 4)), np.ones(8), epochs=EPOCHS, verbose=0, callbacks=[backup])


if len(sys.argv) > 1:
    sys.setprofile(die_once_the_metadata_is_emptied)
    train(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        assert subprocess.run([sys.executable, __file__, folder]).returncode == -signal.SIGKILL
        try:
            train(folder)
        except ValueError as error:
            print(f"Reproduced: the restart fails with {error!r}")
        else:
            sys.exit("Not reproduced.")
