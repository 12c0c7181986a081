"""MLflow's file store, which logs one more value of a metric."""

from pathlib import Path
from typing import Any

from mlflow import MlflowClient


def run_of(client: Any) -> str:
    runs = client.search_runs(["0"])
    return str((runs[0] if runs else client.create_run("0")).info.run_id)


def state(version: int) -> Any:
    return version + 0.125


def save(state: Any, dir: Path) -> None:
    client = MlflowClient((dir / "mlruns").as_uri())
    client.log_metric(run_of(client), "loss", state, step=int(state))


def load(dir: Path) -> Any:
    (run,) = MlflowClient((dir / "mlruns").as_uri()).search_runs(["0"])
    return run.data.metrics["loss"]
