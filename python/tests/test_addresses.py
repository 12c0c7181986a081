"""Ranks lay their objects out differently, so that a format which sorts by address can race."""

import sys
from pathlib import Path

import pytest
from judging import COMMAND, call

WORKLOAD = """
import ctypes, json, os

malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p

def state(version):
    blocks = [malloc(296) for _ in range(12)]
    if os.environ.get("SAVECHECK_RANKS") == "2":
        with open(LOG + os.environ["SAVECHECK_RANK"], "a") as log:
            log.write(json.dumps(sorted(range(12), key=blocks.__getitem__)) + "\\n")
    return version

def save(state, dir):
    (dir / os.environ["SAVECHECK_RANK"]).write_text(str(state))

def load(dir):
    return int((dir / "0").read_text())
"""


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_no_two_ranks_have_their_objects_in_one_order(tmp_path: Path, isolation: str) -> None:
    (tmp_path / "saver.py").write_text(f"LOG = {str(tmp_path / 'orders')!r}\n{WORKLOAD}")
    flags = ["--ranks=2", "--faults=concurrent", "--races=ranks", "--depth=quick"]
    flags += ["--isolation", isolation, "--python", sys.executable, "--out", str(tmp_path / "out")]
    ran = call(COMMAND, "run", tmp_path / "saver.py", *flags, "--allow-write", tmp_path)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    first, second = (set((tmp_path / f"orders{rank}").read_text().splitlines()) for rank in "01")
    assert first and second and not first & second
