"""One more trial of an Optuna study in a `JournalFileBackend`."""

from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage


def journal(dir: Path) -> Any:
    return JournalStorage(JournalFileBackend(str(dir / "journal.log")))


def state(version: int) -> Any:
    return float(version)


def save(state: Any, dir: Path) -> None:
    study = optuna.create_study(study_name="study", storage=journal(dir), load_if_exists=True)
    study.add_trial(optuna.trial.create_trial(value=state))


def load(dir: Path) -> Any:
    return optuna.load_study(study_name="study", storage=journal(dir)).trials[-1].value
