"""Each test runs in a folder of its own, with the command under test first on PATH."""

import os
from pathlib import Path

import pytest
from gate_support import CHECKOUT


@pytest.fixture(autouse=True)
def own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    command = Path(os.environ.get("SAVECHECK_BIN", CHECKOUT / "target/debug/savecheck")).resolve()
    assert command.is_file(), f"build {command} first"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/savecheck").symlink_to(command)
    monkeypatch.setenv("SAVECHECK_BIN", str(command))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
