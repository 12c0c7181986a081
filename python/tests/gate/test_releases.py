"""The gate on two real releases of safetensors, both from PyPI."""

import sys
from pathlib import Path

from gate_support import call, program, report

WORKLOAD = """
import numpy as np
import safetensors
from safetensors.numpy import load_file, save_file

assert safetensors.__version__ == {release!r}

def state(version): return {{"weight": np.full((64, 64), version, np.float32)}}
def save(state, dir): save_file(state, dir / "model.safetensors")
def load(dir): return load_file(dir / "model.safetensors")
"""


def gate(release: str, *flags: str, status: int) -> str:
    packages = Path(f"packages-{release}").resolve()
    install = [program("uv"), "pip", "install", "--python", sys.executable, "--no-deps"]
    call(*install, "--target", str(packages), f"safetensors=={release}")
    Path("tensors.py").write_text(WORKLOAD.format(release=release))
    run = ["savecheck", "run", "tensors.py", "--python", sys.executable, "--faults=enospc,kill"]
    return call(*run, "--out", release, *flags, status=status, PYTHONPATH=str(packages))


def test_the_gate_fails_safetensors_0_7_and_passes_0_8() -> None:
    assert "`model.safetensors` is overwritten in place" in gate("0.7.0", status=1)
    gate("0.8.0", status=0)
    assert report("0.8.0")["scenarios"][0]["guarantees"]["atomic"] == "held"
    changes = call("savecheck", "diff", "0.7.0", "0.8.0")
    assert changes.startswith("tensors: FAIL -> PASS\n  fixed: atomic under enospc, kill\n")
    assert "overwritten in place" in changes
    assert "newly broken: atomic" in call("savecheck", "diff", "0.8.0", "0.7.0", status=1)
