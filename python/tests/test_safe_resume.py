"""Loads by several ranks, and loads whose reads fail."""

import errno
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from safe_support import in_forks, join_group, names, on_ranks, put, python, read, refusing

from savecheck import safe
from savecheck.safe import _staging, _verify

pytestmark = pytest.mark.filterwarnings("ignore::savecheck.safe.DamagedCheckpointWarning")


@pytest.fixture
def root(tmp_path):
    for step in (100, 200):
        with safe.Store(tmp_path).save(step) as folder:
            for name in ("model", "a", "b", "c"):
                (folder / name).write_text(f"step {step}")
    return tmp_path


@pytest.fixture
def failing(monkeypatch):
    """Set `failing.times`, and so many of this thread's opens of the newest files fail."""
    failing, original, sleep = threading.local(), Path.open, time.sleep

    def flaky(path, *args, **options):
        if path.parent.name.endswith("step-200") and getattr(failing, "times", 0):
            failing.times -= 1
            raise OSError(errno.ESTALE, "Stale file handle")
        return original(path, *args, **options)

    monkeypatch.setattr(Path, "open", flaky)
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    return failing


@pytest.mark.parametrize("unlucky", [0, 1])
def test_a_passing_read_error_sends_no_rank_back(root, failing, unlucky):
    def load(store, rank):
        failing.times = int(rank == unlucky)
        return store.load(read), failing.times

    assert on_ranks(root, 2, load) == [("step 200", 0)] * 2
    assert len(names(root)) == 2


@pytest.mark.parametrize("unlucky", [0, 2])
def test_a_lasting_read_error_fails_every_rank(root, failing, unlucky):
    def load(store, rank):
        failing.times = 100 * (rank == unlucky)
        return store.load(read)

    errors = on_ranks(root, 3, load)
    assert errors.pop(unlucky).errno == errno.ESTALE
    assert all(f"rank {unlucky} failed" in str(error) and "Stale" in str(error) for error in errors)


def test_a_read_error_is_not_damage(root, failing):
    failing.times = 100
    with pytest.raises(OSError, match="Stale"):
        safe.Store(root).load(read)
    with pytest.raises(OSError, match="Stale"):
        safe.verify(root / "000002-step-200")
    assert safe.Store(root).load(read, step=100) == "step 100"


@pytest.mark.parametrize("name", ["model", "a", "b", "c"])
def test_damage_that_one_rank_finds_sends_all_back(root, name):
    (root / "000002-step-200" / name).write_text("step 999")
    assert on_ranks(root, 3, lambda store, _: store.load(read)) == ["step 100"] * 3


def test_one_ranks_rejection_sends_all_back_and_its_error_fails_all(root):
    def load_with(error):
        def picky(rank, folder):
            if rank == 1 and read(folder) == "step 200":
                raise error
            return read(folder)

        return on_ranks(root, 2, lambda store, rank: store.load(lambda at: picky(rank, at)))

    assert load_with(safe.RejectedError("NaN")) == ["step 100"] * 2
    assert [type(error) for error in load_with(KeyError())] == [safe.CheckpointError, KeyError]


def test_each_byte_is_verified_once(root, monkeypatch):
    checked, checksums = [], _verify.checksums

    def counting(files):
        checked.extend((path.name, threading.get_ident()) for path, _ in files)
        return checksums(files)

    monkeypatch.setattr(_verify, "checksums", counting)
    assert on_ranks(root, 2, lambda store, _: store.load(read)) == ["step 200"] * 2
    assert sorted(name for name, _ in checked) == ["a", "b", "c", "model"]
    assert list(Counter(thread for _, thread in checked).values()) == [2, 2]


def test_every_rank_learns_that_there_is_nothing_to_load(tmp_path):
    errors = on_ranks(tmp_path / "new", 2, lambda store, _: store.load(read))
    assert [type(error) for error in errors] == [safe.NoCheckpointError] * 2


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_is_left_alone_verifies_all_and_cannot_reject(root, rank, caplog):
    def reject(_):
        raise safe.RejectedError("NaN")

    store = safe.Store(root, ranks=safe.Ranks(rank, 2, "job", timeout=0.05))
    with pytest.raises(safe.RejectedError):
        store.load(reject)
    (root / "000002-step-200/b").write_text("step 999")
    assert store.load(read) == "step 100"
    assert "loads by itself" in caplog.text


def test_a_rank_that_is_left_alone_raises_if_a_save_ends_meanwhile(root):
    def read_during_a_save(folder):
        put(safe.Store(root, keep=9), 300)
        return read(folder)

    store = safe.Store(root, ranks=safe.Ranks(1, 2, "job", timeout=0.05))
    with pytest.raises(safe.CheckpointError, match="may have loaded another"):
        store.load(read_during_a_save)


def test_a_save_does_not_sweep_away_a_load_whose_locks_it_cannot_see(root, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)

    def load(store, rank):
        def read_during_a_save(folder):
            if rank == 1:
                put(safe.Store(root, keep=9), 300)
            return read(folder)

        return store.load(read_during_a_save)

    assert on_ranks(root, 2, load) == ["step 200"] * 2


def test_ranks_load_from_a_store_that_they_cannot_write_to(root, monkeypatch):
    original = Path.open

    def read_only(path, mode="r", *args, **options):
        if "r" not in mode:
            raise OSError(errno.EROFS, "Read-only file system")
        return original(path, mode, *args, **options)

    monkeypatch.setattr(Path, "open", read_only)
    assert on_ranks(root, 2, lambda store, _: store.load(read)) == ["step 200"] * 2


def test_ranks_take_turns_to_load_and_save(tmp_path):
    def train(store, _):
        seen = []
        for step in (1, 1, 2, 3):
            put(store, step)
            seen += [store.load(read), store.load(read)]
        return seen[1::2]

    expected = ["step 1", "step 1", "step 2", "step 3"]
    assert on_ranks(tmp_path, 3, train, keep=1) == [expected] * 3
    assert names(tmp_path) == ["000004-step-3"]


def load_from_a_read_only_store(rank, root, is_late):
    """A save commits after rank 0 has begun to load, and before rank 1 does."""

    def save():
        time.sleep(0.2)
        assert python(SAVE_300, root).returncode == 0

    def load():
        return safe.Store(root, ranks=safe.Ranks(rank, 2, "job", 0.1 if is_late else 30)).load(read)

    join_group(rank, root.parent)
    _staging.create = refusing(errno.EROFS)
    dist = sys.modules["torch.distributed"]
    dist.barrier()
    if not is_late:
        if rank == 1:
            save()
        assert [load(), load()] == ["step 300"] * 2
    elif rank == 0:
        assert load() == "step 200"
        dist.barrier()
    else:
        dist.barrier()
        save()
        with pytest.raises(safe.CheckpointError, match="may have loaded another"):
            load()
    dist.barrier()


SAVE_300 = "with store.save(300) as folder: (folder / 'model').write_text('step 300')"


@pytest.mark.slow
@pytest.mark.parametrize("is_late", [False, True])
def test_ranks_that_cannot_write_agree_through_torch_distributed(tmp_path, is_late):
    put(safe.Store(tmp_path / "store"), 200)
    assert in_forks(2, load_from_a_read_only_store, tmp_path / "store", is_late) == [0, 0]
