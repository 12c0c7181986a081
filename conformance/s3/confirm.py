"""Confirms on MinIO, without savecheck, what the scenarios in scenarios/buckets find."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from real_server import BUCKET, client, minio, refusing

SCENARIOS = Path(__file__).resolve().parents[2] / "scenarios/buckets"


def keys(prefix: str) -> dict[str, int]:
    listed = client().list_objects_v2(Bucket=BUCKET, Prefix=f"{prefix}/").get("Contents", [])
    return {it["Key"].rpartition("/")[2]: it["Size"] for it in listed if it["Size"]}


def succeeds(*words: str, env: dict[str, str] | None = None) -> bool:
    ran = subprocess.run([sys.executable, *words], cwd=SCENARIOS, env=env, capture_output=True)
    return ran.returncode == 0


def saves(name: str, env: dict[str, str] | None = None) -> bool:
    return succeeds("-c", f"from {name} import *; save(state(1), 's3://{BUCKET}/{name}')", env=env)


def stores_a_part(name: str, opened: Callable[[str], Any]) -> bool:
    with suppress(LookupError), opened(f"s3://{BUCKET}/{name}/model") as file:
        file.write(b"half")
        raise LookupError
    del file  # One client stores it only now.
    return keys(name) == {"model": 4}


def confirmed(port: int) -> dict[str, bool]:
    import s3fs
    from pyarrow import fs
    from s3torchconnector import S3Checkpoint

    def stream(url: str) -> Any:
        bucket, path = fs.FileSystem.from_uri(url)
        return bucket.open_output_stream(path)

    def lightning(choice: str, env: dict[str, str] | None = None) -> bool:
        return succeeds("s3_lightning.py", f"s3://{BUCKET}/{choice}", choice, env=env)

    writers = {
        "s3fs": lambda url: s3fs.S3FileSystem().open(url, "wb"),
        "pyarrow": stream,
        "s3torchconnector": S3Checkpoint(os.environ["AWS_REGION"]).writer,
    }
    return {
        "copy_files succeeds, and stores nothing": (
            saves("s3_pyarrow_copy", refusing(port, rb"PUT \S*/model"))
            and not keys("s3_pyarrow_copy")
        ),
        "Lightning succeeds, and leaves no checkpoint": (
            lightning("newest", refusing(port, rb"PUT \S*epoch%3D3")) and not keys("newest")
        ),
        "Lightning does not find `last`, and trains again": (
            lightning("last") and lightning("last") and "last-v1.ckpt" in keys("last")
        ),
        "DCP leaves no `.metadata`": (
            saves("s3_dcp")
            and not saves("s3_dcp", refusing(port, rb"PUT \S*/\.metadata "))
            and ".metadata" not in keys("s3_dcp")
        ),
        **{f"{name} stores a part": stores_a_part(name, it) for name, it in writers.items()},
    }


if __name__ == "__main__":
    with minio() as own:
        results = confirmed(own)
    for claim, holds in results.items():
        print("confirmed:" if holds else "NOT confirmed:", claim)
    sys.exit(not all(results.values()))
