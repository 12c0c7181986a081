"""The store on a real filesystem. test_safe_guarantees.py runs it under faults."""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from safe_support import names, put, python, read

from savecheck import safe


def test_the_last_saves_are_kept_and_other_files_are_left_alone(tmp_path: Path) -> None:
    root = tmp_path / "made" / "by the save"
    store = safe.Store(root, keep=2)
    put(store, 10)
    (root / "notes").mkdir()
    put(store, 20)
    put(store, 30)
    assert names(root) == ["000002-step-20", "000003-step-30", "notes"]
    assert store.load(read) == "step 30"


def test_an_earlier_or_repeated_step_becomes_the_newest(tmp_path: Path) -> None:
    store = safe.Store(tmp_path, keep=1)
    for step in (9, 3, 3):
        put(store, step)
        assert store.load(read) == f"step {step}"


def test_a_failed_writer_changes_nothing(tmp_path: Path) -> None:
    store = safe.Store(tmp_path, keep=1)
    put(store, 1)
    with pytest.raises(ZeroDivisionError), store.save(2) as folder:
        (folder / "model").write_text("half")
        raise ZeroDivisionError
    assert names(tmp_path) == ["000001-step-1"]


def test_no_checkpoint_and_all_damaged_are_different_errors(tmp_path: Path) -> None:
    store = safe.Store(tmp_path / "absent")
    with pytest.raises(safe.NoCheckpointError):
        store.load(read)
    put(store, 1)
    (tmp_path / "absent/000001-step-1/model").unlink()
    with pytest.raises(safe.AllDamagedError, match="000001-step-1/model: missing") as raised:
        store.load(read)
    assert not isinstance(raised.value, safe.NoCheckpointError)


def test_a_load_falls_back_with_a_warning(tmp_path: Path) -> None:
    store = safe.Store(tmp_path)
    put(store, 1)
    put(store, 2)
    (tmp_path / "000002-step-2/model").write_text("step 7")
    with pytest.warns(safe.DamagedCheckpointWarning, match="000002-step-2/model: changed"):
        assert store.load(read) == "step 1"


def test_a_readers_own_error_is_not_taken_for_damage(tmp_path: Path) -> None:
    store = safe.Store(tmp_path)
    put(store, 1)
    with pytest.raises(FileNotFoundError):
        store.load(lambda folder: (folder / "typo").read_text())


@pytest.mark.parametrize("finds_by", ["name", "listing"])
def test_a_load_looks_again_when_its_checkpoint_is_pruned(tmp_path: Path, finds_by: str) -> None:
    store = safe.Store(tmp_path, keep=1)
    put(store, 1)

    def overtaken(folder: Path) -> list[str]:
        if folder.name.endswith("step-1"):
            put(safe.Store(tmp_path, keep=1), 2)
        if finds_by == "name":
            return [read(folder)]
        return [file.read_text() for file in folder.glob("mod*")]

    assert store.load(overtaken) == ["step 2"]


def test_the_litter_of_a_dead_save_goes_and_a_live_save_stays(tmp_path: Path) -> None:
    with safe.Store(tmp_path).save(3) as live:
        (live / "model").write_text("step 3")
        killed = python("with store.save(1) as folder: os.kill(os.getpid(), 9)", tmp_path)
        assert killed.returncode == -signal.SIGKILL
        assert len(names(tmp_path)) == 4
        put(safe.Store(tmp_path), 2)
    assert names(tmp_path) == ["000001-step-2", "000002-step-3"]
    assert safe.Store(tmp_path).load(read) == "step 3"


def test_without_locks_no_save_is_taken_for_dead(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def unsupported(*_: object) -> None:
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with safe.Store(tmp_path).save(2) as live:
        (live / "model").write_text("step 2")
        put(safe.Store(tmp_path), 1)
    assert safe.Store(tmp_path).load(read) == "step 2"


def test_a_save_swept_by_a_host_that_missed_its_lock_is_not_committed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    swept = pytest.raises(safe.CheckpointError, match="cleared away")
    with swept, safe.Store(tmp_path).save(2) as folder:
        (folder / "first shard").write_text("lost")
        put(safe.Store(tmp_path), 1)
        folder.mkdir()
        (folder / "second shard").write_text("kept")
    assert names(tmp_path) == ["000001-step-1"]


def test_rivals_at_one_step_all_commit(tmp_path: Path) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: put(safe.Store(tmp_path), 5), range(24)))
    assert names(tmp_path) == [f"{serial:06}-step-5" for serial in range(1, 25)]


def test_a_full_disk_is_recognised_in_a_writers_text(tmp_path: Path) -> None:
    with pytest.raises(safe.DiskFullError) as raised, safe.Store(tmp_path).save(1):
        raise RuntimeError("I/O error: No space left on device (os error 28)")
    assert raised.value.errno == errno.ENOSPC
    assert isinstance(raised.value.__cause__, RuntimeError)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (None, "wrote no file"),
        ("link", "is a link"),
        ("savecheck-manifest.json", "reserved"),
        (os.fsdecode(b"\xff"), "not UTF-8"),
    ],
    ids=["nothing", "link", "reserved", "bytes"],
)
def test_what_a_manifest_cannot_hold_is_refused(
    tmp_path: Path, name: str | None, message: str
) -> None:
    with pytest.raises(safe.CheckpointError, match=message), safe.Store(tmp_path).save(1) as folder:
        if name == "link":
            (folder / name).symlink_to(__file__)
        elif name:
            (folder / name).write_text("data")
    assert names(tmp_path) == []


def test_bad_arguments_are_named(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="keep must be at least 1"):
        safe.Store(tmp_path, keep=0)
    with pytest.raises(ValueError, match="step must be from 0"):
        put(safe.Store(tmp_path), -1)
    with pytest.raises(TypeError, match="step must be a whole number"):
        put(safe.Store(tmp_path), "../1")  # type: ignore[arg-type]
    with pytest.raises(ValueError, match="not 2 of 2"):
        safe.Ranks(2, 2, job="job")


def test_a_background_save_stores_the_state_as_it_was(tmp_path: Path) -> None:
    store, state, trained_on = safe.Store(tmp_path), {"weights": [1]}, threading.Event()

    def write(copy: object, folder: Path) -> None:
        assert trained_on.wait(30)
        (folder / "model").write_text(str(copy))

    store.save_in_background(1, state, write)
    state["weights"].append(2)
    trained_on.set()
    assert store.load(read) == "{'weights': [1]}"


def test_a_background_failure_is_raised_once_by_the_next_call(tmp_path: Path) -> None:
    store = safe.Store(tmp_path)
    store.save_in_background(1, None, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        put(store, 2)
    put(store, 2)
    assert store.load(read) == "step 2"


def test_a_background_failure_that_nobody_waits_for_fails_the_process(tmp_path: Path) -> None:
    ended = python("store.save_in_background(1, None, lambda *_: 1 / 0); print('bye')", tmp_path)
    assert (ended.returncode, ended.stdout) == (1, "bye\n")
    assert "ZeroDivisionError" in ended.stderr


def test_a_background_save_finishes_after_the_main_thread(tmp_path: Path) -> None:
    code = """
import threading
def write(size, folder):
    threading.main_thread().join()
    (folder / "model").write_text("x" * size)
store.save_in_background(1, 3 << 20, write)
"""
    ended = python(code, tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert len(safe.Store(tmp_path).load(read)) == 3 << 20


def test_a_writer_works_in_the_scratch_folder_and_leaves_nothing_there(tmp_path: Path) -> None:
    scratch = tmp_path / "local"
    (scratch / ".savecheck-tmp-dead").mkdir(parents=True)
    (scratch / "other").touch()
    store = safe.Store(tmp_path / "store", scratch=scratch)
    with store.save(1) as folder:
        assert folder.parent == scratch
        (folder / "a/b").mkdir(parents=True)
        (folder / "a/b/model").write_text("deep")
    with pytest.raises(safe.CheckpointError, match="link"), store.save(2) as folder:
        (folder / "model").symlink_to(scratch / "other")
    with pytest.raises(safe.DiskFullError, match="local"), store.save(3):
        raise OSError(errno.ENOSPC, "full")
    assert store.load(lambda folder: read(folder / "a/b")) == "deep"
    assert names(scratch) == ["other"]
    assert names(tmp_path / "store") == ["000001-step-1"]
