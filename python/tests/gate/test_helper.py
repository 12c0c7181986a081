"""`savecheck.testing`."""

import sys
import tempfile
from pathlib import Path

import pytest
from gate_support import IN_PLACE, LOAD, RENAME, call

from savecheck.testing import CannotRun, check, run


@pytest.fixture(autouse=True)
def own_temp_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_sound_saver_passes_and_leaves_nothing() -> None:
    result = check(save=RENAME, load=LOAD, faults=["enospc", "kill"], max_trials=5, no_prune=True)
    assert result.report["scenarios"][0]["scenario"]["options"]["max_trials"] == 5
    assert not list(Path().glob("savecheck-*"))


def test_a_broken_saver_fails_with_its_cause_and_a_replay_that_works() -> None:
    with pytest.raises(AssertionError, match="overwritten in place") as failure:
        check(save=IN_PLACE, load=LOAD, faults="kill")
    call("sh", "-c", str(failure.value).split("replay  ")[1].splitlines()[0], status=1)
    assert run(save=IN_PLACE, load=LOAD, faults="kill", out=Path("kept")).status == 1
    check(save=IN_PLACE, load=LOAD, faults="kill", baseline="kept")


def test_no_verdict_is_no_pass() -> None:
    with pytest.raises(AssertionError, match="there is no verdict"):
        check(save=RENAME, load=LOAD, faults="kill", require="durable")


def test_a_bad_call_is_an_error_and_no_finding(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(CannotRun, match="--fautls"):
        run(save=RENAME, load=LOAD, fautls="kill")
    monkeypatch.setenv("SAVECHECK_BIN", "missing")
    with pytest.raises(CannotRun, match="SAVECHECK_BIN is missing"):
        run("workload.py")


def test_a_python_file_runs_under_the_interpreter_of_the_tests() -> None:
    call("savecheck", "init")
    with open("workload.py", "a") as workload:
        workload.write(f"import sys\nassert sys.prefix == {sys.prefix!r}\n")
    check(Path("workload.py"), faults="kill", depth="quick")


def test_writes_elsewhere_are_real_only_where_they_are_allowed() -> None:
    save = f"echo toy | tee first second third; {RENAME}"
    result = check(save=save, load=LOAD, faults="kill", allow_write=["first", Path("second")])
    assert [Path(name).exists() for name in ("first", "second", "third")] == [True, True, False]
    assert "`third`" in result.output
