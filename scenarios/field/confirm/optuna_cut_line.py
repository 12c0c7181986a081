"""One failed write leaves an Optuna journal that takes no more trials, and then no longer opens."""

import contextlib
import os
import resource
import sys
import tempfile

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage


def run_one_trial(path: str) -> None:
    storage = JournalStorage(JournalFileBackend(path))
    study = optuna.create_study(study_name="study", storage=storage, load_if_exists=True)
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)


with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/journal.log"
    run_one_trial(path)
    # The kernel takes only the start of the next line, as it may on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(path) + 20, resource.RLIM_INFINITY))
    with contextlib.suppress(OSError):
        run_one_trial(path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    with contextlib.suppress(ValueError):
        run_one_trial(path)
    try:
        optuna.load_study(study_name="study", storage=JournalStorage(JournalFileBackend(path)))
    except ValueError as error:
        print(f"Reproduced: with space free again, the study does not open: {error!r}")
    else:
        sys.exit("Not reproduced.")
