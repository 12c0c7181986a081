"""The store where locks, renames or links are missing. The mounts are mocks of the os calls."""

import errno
import fcntl
import os
import platform
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from safe_support import names, on_ranks, put, python, read, refusing

from savecheck import safe
from savecheck.safe import _mount


def save_shards(store, rank):
    for step in (1, 2, 3):
        with store.save(step) as folder:
            (folder / "shards").mkdir()
            (folder / f"shards/{rank}").write_text(f"{step}")
            (folder / "config").write_text("the same")
    return store.load(lambda folder: [file.read_text() for file in folder.glob("shards/*")])


def age(root, seconds):
    for path in root.rglob("*"):
        os.utime(path, (time.time() - seconds,) * 2)


LOCKS = {
    "Cray DVS": refusing(524),
    "Lustre with noflock": refusing(errno.ENOSYS),
    "one host each": lambda *_: None,
}


@pytest.mark.parametrize("locks", LOCKS)
def test_ranks_save_and_load_without_working_locks(tmp_path, monkeypatch, locks):
    monkeypatch.setattr(fcntl, "flock", LOCKS[locks])
    assert on_ranks(tmp_path, 3, save_shards, keep=1) == [["3"] * 3] * 3
    assert names(tmp_path) == ["000003-step-3"]


@pytest.mark.parametrize("locks", LOCKS)
def test_without_working_locks_the_rank_that_failed_is_named_at_once(tmp_path, monkeypatch, locks):
    def save(store, rank):
        with store.save(1) as folder:
            (folder / str(rank)).write_text(str(1 / (rank - 2)))

    monkeypatch.setattr(fcntl, "flock", LOCKS[locks])
    assert [str(error) for error in on_ranks(tmp_path, 3, save)[:2]] == [
        "rank 2 failed or died"
    ] * 2


def test_without_locks_what_a_killed_rank_left_joins_no_later_save(tmp_path, monkeypatch):
    killed = """
import threading
threading.Timer(0.2, os._exit, [9]).start()
store = savecheck.safe.Store(sys.argv[1], ranks=savecheck.safe.Ranks(1, 2, "job"))
with store.save(1): pass
"""
    assert python(killed, tmp_path).returncode == 9
    monkeypatch.setattr(fcntl, "flock", LOCKS["Cray DVS"])
    assert on_ranks(tmp_path, 2, save_shards) == [["3"] * 2] * 2


@pytest.mark.parametrize(("locks", "seconds"), [("Cray DVS", 3600), ("one host each", 600)])
def test_where_a_lock_proves_nothing_litter_must_lie_still(tmp_path, monkeypatch, locks, seconds):
    python("with store.save(1) as folder: os._exit(9)", tmp_path)
    monkeypatch.setattr(fcntl, "flock", LOCKS[locks])
    monkeypatch.setattr(platform, "node", lambda: "another host")
    store = safe.Store(tmp_path, keep=1)
    age(tmp_path, seconds - 60)
    put(store, 2)
    assert len(names(tmp_path)) == 3
    age(tmp_path, seconds + 60)
    put(store, 3)
    assert names(tmp_path) == ["000002-step-3"]


@pytest.fixture(params=["mountpoint-s3", "gcsfuse", "gcsfuse that renames in pieces"])
def bucket(request, tmp_path, monkeypatch):
    """A folder in which the calls fail as the mount's documentation and source say."""
    root, is_s3 = tmp_path / "bucket", request.param == "mountpoint-s3"
    (tmp_path / "local").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "local"))

    def inside(path):
        return root in Path(path).parents

    def mock(owner, name, refusal):
        original = getattr(owner, name)

        def call(path, *args, **options):
            if code := inside(path) and refusal(Path(path), *args):
                raise OSError(code, os.strerror(code))
            return original(path, *args, **options)

        monkeypatch.setattr(owner, name, call)

    def rename(path, target):
        if is_s3:
            return errno.ENOSYS
        if request.param == "gcsfuse":
            return path.is_dir() and errno.EMFILE
        assert Path(target).name.startswith(".savecheck-tmp-"), "a kill would split this folder"

    def stored(folder):
        return any(files for _, _, files in os.walk(folder))

    mock(os, "link", lambda *_: errno.EPERM if is_s3 else errno.ENOSYS)
    mock(os, "rename", rename)
    mock(os, "replace", rename)
    monkeypatch.setattr(fcntl, "flock", LOCKS["one host each"])
    if is_s3:
        listdir = os.listdir
        monkeypatch.setattr(os, "symlink", refusing(errno.EPERM))
        mock(os, "chmod", lambda *_: errno.EPERM)
        mock(os, "open", lambda at, flags, *_: flags & os.O_ACCMODE and at.exists() and errno.EPERM)
        mock(Path, "open", lambda at, mode="r", *_: mode[0] in "wa" and at.exists() and errno.EPERM)
        # Other hosts see a folder only once it has a file.
        monkeypatch.setattr(
            os,
            "listdir",
            lambda at: [
                name
                for name in listdir(at)
                if not (inside(path := Path(at, name)) and path.is_dir() and not stored(path))
            ],
        )
    return root


def test_a_marker_commits_on_a_bucket(bucket):
    store = safe.Store(bucket, keep=1, keep_best=1)
    for step in (1, 2, 3):
        with store.save(step, loss=step) as folder:
            # safetensors 0.8.0 writes like this, which Mountpoint refuses.
            (folder / "temporary").write_text(f"step {step}")
            (folder / "temporary").rename(folder / "model")
    assert (store.load(read), store.load_best(read)) == ("step 3", "step 1")
    folders = [checkpoint.folder.name for checkpoint in store.checkpoints()]
    assert names(bucket) == sorted(folders + [f"{name}.committed" for name in folders])
    assert names(bucket.parent / "local") == []


def test_ranks_save_and_load_on_a_bucket(bucket):
    assert on_ranks(bucket, 3, save_shards, keep=1) == [["3"] * 3] * 3
    assert len(names(bucket)) == 2


def test_a_failed_upload_changes_nothing_on_a_bucket(bucket, monkeypatch):
    store = safe.Store(bucket, keep=1)
    put(store, 1)
    before = names(bucket)
    monkeypatch.setattr(shutil, "copyfileobj", refusing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        put(store, 2)
    assert names(bucket) == before


KILLED_AT_THE_MARKER = """
import pathlib, tempfile
tempfile.tempdir = os.path.dirname(sys.argv[1]) + "/local"
def refuse(*_): raise OSError(38, "no links")
def die(path, *args, original=pathlib.Path.open, **options):
    return os._exit(9) if path.suffix == ".committed" else original(path, *args, **options)
os.link, pathlib.Path.open = refuse, die
with store.save(1) as folder:
    (folder / "model").write_text("step 1")
"""


def test_a_save_that_dies_before_its_marker_is_no_checkpoint_and_is_swept(bucket):
    assert python(KILLED_AT_THE_MARKER, bucket).returncode == 9
    store = safe.Store(bucket)
    with pytest.raises(safe.NoCheckpointError):
        store.load(read)
    put(store, 2)
    assert [name[:13] for name in names(bucket)] == ["000001-step-2"] * 2


def test_a_copy_of_a_bucket_loads_and_one_without_markers_is_not_taken_for_empty(bucket, tmp_path):
    put(safe.Store(bucket), 1)
    assert safe.Store(shutil.copytree(bucket, tmp_path / "whole")).load(read) == "step 1"
    part = shutil.copytree(bucket, tmp_path / "part", ignore=shutil.ignore_patterns("*.committed"))
    for call in (lambda: safe.Store(part).load(read), safe.Store(part).checkpoints):
        with pytest.raises(safe.ForeignCheckpointError, match="without its marker"):
            call()


@pytest.mark.parametrize("saves", [1, 2])
def test_so_it_is_with_the_litter_of_a_bucket_that_forbids_deleting(tmp_path, monkeypatch, saves):
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        patch.setattr(os, "link", refusing(errno.ENOSYS))
        patch.setattr(os, "unlink", refusing(errno.EPERM))
        for step in range(saves):
            put(safe.Store(tmp_path / "bucket"), step)
    without_markers = shutil.ignore_patterns("*.committed")
    store = safe.Store(shutil.copytree(tmp_path / "bucket", tmp_path / "c", ignore=without_markers))
    with pytest.raises(safe.ForeignCheckpointError, match="without its marker"):
        store.load(read)
    put(store, 9)
    assert len(list(tmp_path.glob("c/0*/model"))) == saves + 1


@pytest.mark.parametrize("code", [errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK, 524])
@pytest.mark.parametrize("kind", ["exfat", "cifs", "fuseblk", "dvs", "fuse", "9p"])
def test_without_links_the_type_of_the_mount_tells_a_bucket(tmp_path, monkeypatch, code, kind):
    monkeypatch.setattr(os, "link", refusing(code))
    monkeypatch.setattr(_mount, "_type_of", lambda _: kind)
    is_bucket = kind in ("fuse", "9p")
    with safe.Store(tmp_path).save(1) as folder:
        assert (folder.parent != tmp_path) == is_bucket
        (folder / "model").write_text("step 1")
    assert (names(tmp_path) != ["000001-step-1"]) == is_bucket
    assert safe.Store(tmp_path).load(read) == "step 1"


def test_the_type_of_a_mount_is_the_kernels():
    assert _mount._type_of(Path("/proc")) == "proc"


def test_files_that_were_added_on_a_bucket_outlast_their_checkpoint(bucket):
    store = safe.Store(bucket, keep=1)
    put(store, 1)
    first = store.checkpoints()[0].folder
    (first / "scores").write_text("0.9")
    put(store, 2)
    put(store, 3)
    assert names(first) == ["scores"]
    assert len(store.checkpoints()) == 1
