"""Workloads run on conda-forge's builds of the oldest and the newest Python that are supported."""

import json
from pathlib import Path

import pytest
from judging import COMMAND, ROOT, Judged, call

WORKLOAD = """
import json, multiprocessing, os

def state(version):
    return {"step": version, "rows": [version / 3] * 500}

def write(state, path):
    path.write_text(json.dumps(state))

def save(state, dir):
    child = multiprocessing.Process(target=write, args=(state, dir / NAME))
    child.start()
    child.join()
    assert child.exitcode == 0
    os.rename(dir / NAME, dir / "state")

def load(dir):
    return json.loads((dir / "state").read_text())
"""


@pytest.mark.parametrize("version", ["3.14", pytest.param("3.9", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "broken"), [("part", set()), ("state", {"atomic"})])
def test_a_save_in_a_child_is_judged_in_forks(
    tmp_path: Path, version: str, name: str, broken: set[str]
) -> None:
    python = ROOT / f"target/tools/python-{version}/bin/python"
    assert python.exists(), ".ci/run and .ci/long install it"
    (tmp_path / "saver.py").write_text(f"NAME = {name!r}\n{WORKLOAD}")
    flags = ["--python", python, "--faults=kill", "--depth=quick", "--out", tmp_path]
    ran = call(COMMAND, "run", tmp_path / "saver.py", *flags)
    assert ran.returncode == len(broken), ran.stdout + ran.stderr
    judged = Judged(json.loads((tmp_path / "report.json").read_text())["scenarios"][0])
    assert judged.broken == broken
    assert "afresh" not in str(judged.report["notes"])
