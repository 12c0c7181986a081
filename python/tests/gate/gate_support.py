"""What the tests of the release gate share."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

CHECKOUT = Path(__file__).resolve().parents[3]
QUICK = ("--depth=quick", "--faults=enospc,kill")
LOAD = 'cksum < "$SAVECHECK_DIR/model"'
IN_PLACE = 'seq "$SAVECHECK_VERSION" 3000 > "$SAVECHECK_DIR/model"'
RENAME = 'cd "$SAVECHECK_DIR" && seq "$SAVECHECK_VERSION" 3000 > new.$$ && mv new.$$ model'


def call(*argv: "str | Path", status: int = 0, **env: str) -> str:
    """Gives all that the program printed, which must be UTF-8."""
    done = subprocess.run(
        ["timeout", "--kill-after=5", "900", *argv],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, **env},
        check=False,
    )
    output = done.stdout.decode()
    assert done.returncode == status, output
    return output


def judge(save: str, *flags: str, status: int) -> str:
    return call("savecheck", "run", "--save", save, "--load", LOAD, *flags, status=status)


def report(folder: "str | Path" = "savecheck-out") -> Any:
    return json.loads(Path(folder, "report.json").read_bytes())


def program(name: str) -> str:
    """Skips the test without it, unless SAVECHECK_NO_SKIP is set."""
    found = shutil.which(name)
    if found is None:
        assert "SAVECHECK_NO_SKIP" not in os.environ, f"{name} is not on PATH"
        pytest.skip(f"{name} is not on PATH")
    return found
