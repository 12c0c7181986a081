"""Which checkpoints a store keeps and loads, and what it must leave alone."""

import errno
import math
import os
import shutil
import warnings
from pathlib import Path

import pytest
from safe_support import names, put, python, read

from savecheck import safe

SAMPLE = Path(__file__).parents[2] / "safe/samples/safe-format-1"
AS_A_USER = """
os.chdir(sys.argv[1])
if os.geteuid() == 0:
    # Root may do anything. The store's parents are closed to others, so it becomes the root.
    os.chroot(".")
    os.setuid(65534)
"""


def steps(store):
    return [checkpoint.step for checkpoint in store.checkpoints()]


def test_a_users_folder_file_or_link_with_a_checkpoints_name_stays(tmp_path):
    root, elsewhere = tmp_path / "store", tmp_path / "elsewhere"
    put(safe.Store(elsewhere), 7)
    (root / "20240101-step-500").mkdir(parents=True)
    (root / "20240101-step-500/results.csv").write_text("a year's work")
    (root / "000002-step-2").write_text("a file")
    (root / "000003-step-7").symlink_to(elsewhere / "000001-step-7")
    store = safe.Store(root, keep=2)
    for step in range(4):
        put(store, step)
    assert (root / "20240101-step-500/results.csv").read_text() == "a year's work"
    assert (root / "000002-step-2").is_file()
    assert read(root / "000003-step-7") == "step 7"
    assert steps(store) == [3, 2, 7]
    assert store.load(read) == "step 3"


def test_files_that_were_added_to_a_checkpoint_outlast_it(tmp_path, caplog):
    store = safe.Store(tmp_path, keep=1)
    put(store, 1)
    (tmp_path / "000001-step-1/eval").mkdir()
    (tmp_path / "000001-step-1/eval/scores").write_text("0.9")
    put(store, 2)
    put(store, 3)
    assert names(tmp_path) == ["000001-step-1.pruned", "000003-step-3"]
    assert [file.name for file in tmp_path.glob("*.pruned/**/*")] == ["eval", "scores"]
    assert "000001-step-1.pruned holds files that were added" in caplog.text


def test_a_checkpoint_whose_manifest_is_unreadable_is_not_pruned(tmp_path, caplog):
    store = safe.Store(tmp_path, keep=1)
    put(store, 1)
    (tmp_path / "000001-step-1/savecheck-manifest.json").write_text('{"format": 2}')
    put(store, 2)
    assert read(tmp_path / "000001-step-1") == "step 1"
    assert "never pruned" in caplog.text


def test_a_read_only_subfolder_is_pruned(tmp_path):
    code = """
store = savecheck.safe.Store("store", keep=1)
for step in (1, 2):
    with store.save(step) as folder:
        (folder / "tokenizer").mkdir()
        (folder / "tokenizer/vocabulary").write_text("a")
        (folder / "tokenizer").chmod(0o555)
"""
    tmp_path.chmod(0o777)
    ended = python(AS_A_USER + code, tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert names(tmp_path / "store") == ["000002-step-2"]


def test_a_first_save_works_below_a_folder_that_it_cannot_read(tmp_path):
    code = """
with savecheck.safe.Store("closed/open/store").save(1) as folder:
    (folder / "model").write_text("a")
"""
    (tmp_path / "closed/open").mkdir(parents=True)
    for folder, mode in [(".", 0o755), ("closed/open", 0o777), ("closed", 0o111)]:
        (tmp_path / folder).chmod(mode)
    ended = python(AS_A_USER + code, tmp_path)
    (tmp_path / "closed").chmod(0o755)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert names(tmp_path / "closed/open/store") == ["000001-step-1"]


def test_what_cannot_be_removed_is_logged_and_tried_again(tmp_path, monkeypatch, caplog):
    store, unlink = safe.Store(tmp_path, keep=1), os.unlink

    def refuse(path, **options):
        if path == "model":
            raise PermissionError(1, "Operation not permitted")
        unlink(path, **options)

    put(store, 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse)
        put(store, 2)
    assert "could not remove" in caplog.text
    put(store, 3)
    assert names(tmp_path) == ["000003-step-3"]


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("gs://bucket/run")])
def test_a_url_is_refused(tmp_path, url):
    with pytest.raises(ValueError, match="is a URL"):
        safe.Store(url)
    with pytest.raises(ValueError, match="is a URL"):
        safe.Store(tmp_path, scratch=url)


@pytest.mark.parametrize(
    "path",
    [
        "checkpoint-90000/config.json",
        "global_step400/shard",
        "model_epoch_3.pt",
        "last.ckpt",
        "savecheck-manifest.json",
        "renamed/savecheck-manifest.json",
    ],
)
def test_another_savers_checkpoint_is_no_reason_to_start_afresh(tmp_path, path):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).touch()
    store = safe.Store(tmp_path)
    with pytest.raises(safe.ForeignCheckpointError, match=path.split("/")[0]) as raised:
        store.load(read)
    assert not isinstance(raised.value, safe.NoCheckpointError)
    put(store, 1)
    assert store.load(read) == "step 1"


def fail_lookups_of(name, monkeypatch):
    def stat(path, real=os.stat, **options):
        if str(path).endswith(name):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)


def test_a_lookup_that_fails_is_no_reason_to_start_afresh(tmp_path, monkeypatch):
    store = safe.Store(tmp_path)
    put(store, 1)
    (tmp_path / "000001-step-1").rename(tmp_path / "renamed")
    fail_lookups_of("savecheck-manifest.json", monkeypatch)
    with pytest.raises(OSError, match="Input/output error"):
        store.load(read)


def test_an_empty_store_at_the_top_of_a_disk_has_no_checkpoint(tmp_path):
    code = """
try:
    savecheck.safe.Store("disk").load(print)
except savecheck.safe.NoCheckpointError:
    print("none")
"""
    (tmp_path / "disk/lost+found").mkdir(parents=True)
    for folder, mode in [(".", 0o755), ("disk", 0o755), ("disk/lost+found", 0)]:
        (tmp_path / folder).chmod(mode)
    ended = python(AS_A_USER + code, tmp_path)
    (tmp_path / "disk/lost+found").chmod(0o700)
    assert (ended.stdout, ended.stderr) == ("none\n", "")


def test_weights_beside_an_empty_store_get_a_warning_and_logs_get_none(tmp_path):
    for name in ("train.log", "config.yaml", "epoch_1.png"):
        (tmp_path / name).touch()
    with warnings.catch_warnings(), pytest.raises(safe.NoCheckpointError):
        warnings.simplefilter("error")
        safe.Store(tmp_path).load(read)
    (tmp_path / "model.pt").touch()
    with pytest.warns(match="model.pt") as caught, pytest.raises(safe.NoCheckpointError):
        safe.Store(tmp_path).load(read)
    assert caught[0].filename == __file__


def test_the_best_and_the_pinned_outlast_the_rest(tmp_path):
    store = safe.Store(tmp_path, keep=1, keep_best=2)
    put(store, 1, loss=0.9)
    store.pin(1)
    store.pin(1)
    for step, loss in [(2, 0.5), (3, 0.2), (4, math.nan), (5, 0), (6, None)]:
        put(safe.Store(tmp_path, keep=1, keep_best=2), step, loss=loss)
    listed = [(each.step, each.loss, each.pinned) for each in store.checkpoints()]
    assert listed == [(6, None, False), (5, 0, False), (3, 0.2, False), (1, 0.9, True)]
    assert store.load_best(read) == "step 5"
    (store.checkpoints()[1].folder / "model").write_text("")
    with pytest.warns(safe.DamagedCheckpointWarning):
        assert store.load_best(read) == "step 3"
    store.unpin(1)
    store.save_in_background(7, "step 7", lambda text, to: (to / "model").write_text(text), loss=-1)
    assert steps(store) == [7, 5, 3]
    put(store, 8, loss=-2)
    assert names(tmp_path) == ["000007-step-7", "000008-step-8"]


def rot(file):
    """As the disk does it: the size and the time stay."""
    long_ago = file.stat().st_mtime_ns - 10**9
    file.write_text(file.read_text().upper())
    os.utime(file, ns=(long_ago, long_ago))


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("step 9")])
def test_a_checkpoint_that_was_touched_takes_the_place_of_no_intact_one(tmp_path, damage):
    store = safe.Store(tmp_path, keep=2, keep_best=1)
    for step, loss in [(1, 0.2), (2, 0.1), (3, 0.9)]:
        put(safe.Store(tmp_path), step, loss=loss)
    damage(tmp_path / "000002-step-2/model")
    put(store, 4, loss=0.9)
    damage(tmp_path / "000004-step-4/model")
    put(store, 5, loss=0.9)
    assert steps(store) == [5, 4, 3, 2, 1]
    put(store, 6, loss=0.9)
    assert steps(store) == [6, 5, 2, 1]


@pytest.mark.parametrize("fault", ["rot", "rejection"])
def test_what_another_process_passed_over_takes_the_place_of_no_intact_one(tmp_path, fault):
    store = safe.Store(tmp_path, keep=2)
    put(store, 1)
    put(store, 2)
    if fault == "rot":
        rot(tmp_path / "000002-step-2/model")
    code = """
def picky(folder):
    if folder.name.endswith("2"): raise savecheck.safe.RejectedError("NaN")
store.load(picky)
"""
    assert python(code, tmp_path).returncode == 0
    put(store, 3)
    assert steps(store) == [3, 2, 1]
    put(store, 4)
    assert names(tmp_path) == ["000003-step-3", "000004-step-4"]


@pytest.mark.parametrize("root", ["link", "link/below"])
def test_a_link_to_a_missing_disk_is_no_reason_to_start_afresh(tmp_path, root):
    (tmp_path / "link").symlink_to(tmp_path / "disk/run")
    store = safe.Store(tmp_path / root)
    for call in (lambda: store.load(read), store.checkpoints, lambda: put(store, 1)):
        with pytest.raises(safe.CheckpointError, match="disk/run, which is not there") as raised:
            call()
        assert not isinstance(raised.value, safe.NoCheckpointError)
    assert names(tmp_path) == ["link"]


def test_a_given_step_is_loaded_or_nothing_is(tmp_path):
    store = safe.Store(tmp_path)
    for step in (0, 10, 20):
        put(store, step)
    assert [store.load(read, step=step) for step in (0, 10)] == ["step 0", "step 10"]
    (tmp_path / "000002-step-10/model").unlink()
    with pytest.raises(safe.AllDamagedError, match="of step 10"):
        store.load(read, step=10)
    for call in (
        lambda: store.load(read, step=5),
        lambda: store.pin(5),
        lambda: store.load_best(read),
    ):
        with pytest.raises(safe.CheckpointError, match="there is no checkpoint") as raised:
            call()
        assert not isinstance(raised.value, safe.NoCheckpointError)


def test_a_reader_can_reject_a_checkpoint(tmp_path):
    def picky(folder):
        if read(folder) != "step 1":
            raise safe.RejectedError("its weights are NaN")
        return read(folder)

    store = safe.Store(tmp_path)
    put(store, 2)
    with pytest.raises(safe.AllDamagedError, match="NaN"):
        store.load(picky)
    put(store, 1)
    put(store, 3)
    with pytest.warns(safe.DamagedCheckpointWarning, match="step-3: rejected") as caught:
        assert store.load(picky) == "step 1"
    assert caught[0].filename == __file__


def test_a_released_store_is_listed_loaded_and_carried_on(tmp_path):
    store = safe.Store(shutil.copytree(SAMPLE, tmp_path / "store"), keep=2)
    assert steps(store) == [120]
    assert store.load(lambda folder: (folder / "optimizer/état.txt").read_text()) == "moments\n"
    put(store, 130)
    put(store, 140)
    assert names(tmp_path / "store") == ["000002-step-130", "000003-step-140"]
