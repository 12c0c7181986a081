"""Real libraries on a bucket mount."""

from pathlib import Path

import pytest
from judging import ENV, ROOT, Judged, judge


def on_mountpoint(out: Path) -> Judged:
    flags = ["--model=mountpoint-s3", "--faults=power"]
    return judge(out, "safetensors_file", *flags, command="scenarios run")


def test_safetensors_can_save_on_mountpoint_until_it_began_to_rename(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pinned = on_mountpoint(tmp_path / "pinned")
    assert pinned.finding(guarantee="atomic", fault="control")["cause"] == "unsupported-call"

    older = ROOT / "target/tools/safetensors-0.7.0"
    assert older.exists(), ".ci/python-env installs it"
    monkeypatch.setitem(ENV, "PYTHONPATH", str(older))
    assert on_mountpoint(tmp_path / "older").passed
