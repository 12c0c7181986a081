"""One failed `log_metric` leaves a run in MLflow's file store unreadable for good."""

import contextlib
import os
import resource
import sys
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
with tempfile.TemporaryDirectory() as folder:
    client = MlflowClient(Path(folder, "mlruns").as_uri())
    run = client.create_run("0").info.run_id
    client.log_metric(run, "loss", 0.5)
    size = next(Path(folder).rglob("loss")).stat().st_size
    # The kernel takes only the start of the next line, as it may on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 16, resource.RLIM_INFINITY))
    with contextlib.suppress(OSError):
        client.log_metric(run, "loss", 0.25)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    with contextlib.suppress(MlflowException):
        client.log_metric(run, "loss", 0.125)
    try:
        print(client.get_run(run).data.metrics)
    except (MlflowException, ValueError) as error:
        print(f"Reproduced: with space free again, the run does not open: {error}")
    else:
        sys.exit("Not reproduced.")
