"""`savecheck bench` with its built-in Python strategies. tests/bench.rs has the rest."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch

SAVECHECK = Path(os.environ.get("SAVECHECK_BIN", "target/debug/savecheck")).absolute()
STRATEGIES = [
    "torch-save",
    "safetensors",
    "dcp",
    "dcp-async",
    "dcp-async-tuned",
    "safe-safetensors",
    "safe-background",
]
SIZE = 4 << 20

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def bench(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(SAVECHECK), "bench", "--size", str(SIZE), "--repeats", "1", *arguments]
    return subprocess.run(
        [*command, "--python", sys.executable], cwd=folder, capture_output=True, text=True
    )


def measured(folder: Path, *arguments: str) -> dict[str, Any]:
    ended = bench(folder, *arguments)
    assert ended.returncode == 0, ended.stderr
    assert os.listdir(folder) == ["savecheck-out"]
    results = json.loads((folder / "savecheck-out/bench.json").read_text())
    return {strategy["name"]: strategy for strategy in results["strategies"]}


@pytest.mark.parametrize(
    ("device", "ranks"), [("cpu", 1), ("cpu", 2), pytest.param("cuda", 1, marks=no_gpu)]
)
def test_every_strategy_saves_the_whole_state_once(tmp_path: Path, device: str, ranks: int) -> None:
    flags = ["--device", device, "--ranks", str(ranks), "--no-guarantees"]
    strategies = measured(tmp_path, *STRATEGIES, *flags)
    assert list(strategies) == STRATEGIES
    for strategy in strategies.values():
        assert strategy["payload_bytes"] == pytest.approx(SIZE, rel=0.01)
        assert strategy["bytes_on_disk"] == pytest.approx(SIZE, rel=0.05)
        assert (strategy["copy_to_host_seconds"] is not None) == (device == "cuda")


@pytest.mark.slow
def test_guarantees_stand_beside_the_speed(tmp_path: Path) -> None:
    strategies = measured(tmp_path, "torch-save", "safe-background")
    assert strategies["torch-save"]["guarantees"]["atomic"] == "broken"
    assert set(strategies["safe-background"]["guarantees"].values()) == {"held"}


def test_asking_for_cuda_where_there_is_none_is_an_error(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    ended = bench(tmp_path, "--device", "cuda")
    assert ended.returncode == 2
    assert "--device cuda cannot be used: torch finds no CUDA GPU" in ended.stderr
