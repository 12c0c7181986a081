"""`safe.atomic` on a real filesystem. test_safe_guarantees.py runs it under faults."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from safe_support import names, python, refusing, watching

from savecheck import safe
from savecheck.safe import _swap


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def tree(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


OLD = {"config": "old", "shards/0": "old", "shards/1": "old", "checkpoint-2/model": "kept"}
NEW = {"config": "new", "shards/0": "new", "tokenizer/words": "new"}


@pytest.fixture
def model(tmp_path):
    write(tmp_path / "model", OLD)
    return tmp_path / "model"


def test_a_file_keeps_its_name_and_mode_and_a_link_is_followed(tmp_path):
    file, link = tmp_path / "made/blob", tmp_path / "model.pt"
    with safe.atomic(file) as temp:
        temp.write_text("first")
    (tmp_path / "plain").touch()
    assert mode(file) == mode(tmp_path / "plain")
    file.chmod(0o640)
    link.symlink_to("made/blob")
    with safe.atomic(str(link)) as temp:
        assert (temp.name, mode(temp.parents[1]) & 0o077) == ("model.pt", 0)
        temp.write_text("second")
        assert link.read_text() == "first"
    assert (link.is_symlink(), file.read_text(), mode(file)) == (True, "second", 0o640)
    assert names(file.parent) == ["blob"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner(model):
    os.chown(model / "config", 12, 34)
    with safe.atomic(model / "config") as temp:
        temp.write_text("new")
    assert ((model / "config").stat().st_uid, (model / "config").stat().st_gid) == (12, 34)


def test_a_folder_goes_from_old_to_new_in_one_step_and_keeps_the_rest(model):
    (model / "latest").symlink_to("checkpoint-2")
    (model / "empty").mkdir()
    modes = {model: 0o750, model / "shards": 0o700, model / "config": 0o600}
    for path, wanted in modes.items():
        path.chmod(wanted)
    seen = []
    with watching(lambda *_: seen.append((tree(model), [*map(mode, modes)]))):  # noqa: SIM117
        with safe.atomic(model) as temp:
            write(temp, NEW)
    changes = [now for before, now in zip([None, *seen], seen) if now != before]
    assert changes == [(OLD, [*modes.values()]), (OLD | NEW, [*modes.values()])]
    assert (os.readlink(model / "latest"), names(model / "empty")) == ("checkpoint-2", [])
    assert names(model.parent) == ["model"]


def test_it_stays_the_folder_that_a_program_is_in_and_logs_to(model, monkeypatch):
    monkeypatch.chdir(model)
    with open("log", "w") as log:
        with safe.atomic(".") as temp:
            write(temp, NEW)
        log.write("later")
    assert os.path.samefile(".", model)
    assert tree(model) == OLD | NEW | {"log": "later"}


def test_what_another_writer_adds_at_any_moment_stays(model, monkeypatch):
    added, exchange = {}, _swap.exchange

    def add():
        files = {f"{place}{len(added)}": "theirs" for place in ("", "checkpoint-2/", "new/")}
        write(model, files)
        added.update(files)

    def busy(first, second):
        add()
        exchange(first, second)
        add()

    monkeypatch.setattr(_swap, "exchange", busy)
    with safe.atomic(model) as temp:
        write(temp, NEW)
    assert tree(model) == OLD | NEW | added


def test_rivals_leave_one_whole_version(tmp_path):
    def save(version):
        with safe.atomic(f"{tmp_path}/model/") as temp:
            write(temp, dict.fromkeys(NEW, str(version)))

    for _ in range(5):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(save, range(4)))
        assert len(set(tree(tmp_path / "model").values())) == 1
    assert names(tmp_path) == ["model"]


def fail(temp):
    write(temp, NEW)
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("name", "writer", "message"),
    [
        ("", fail, None),
        ("", lambda temp: None, "wrote no file"),
        ("", lambda temp: write(temp, {"shards": "a file"}), "shards is a folder"),
        ("config", lambda temp: write(temp, NEW), "config is not a folder"),
        ("config", lambda temp: None, r"but left \[\]"),
        ("config", lambda temp: numpy.save(temp, [1]), r"but left \['config.npy'\]"),
        ("config", lambda temp: temp.write_bytes(b"PK\3\4 and no more"), "cut short"),
        ("config", lambda temp: temp.open("w"), "still open"),
        ("config", lambda temp: temp.symlink_to(__file__), "a link"),
    ],
)
def test_a_save_that_fails_changes_nothing(model, name, writer, message):
    error = safe.CheckpointError if message else ZeroDivisionError
    with pytest.raises(error, match=message), safe.atomic(model / name) as temp:
        result = writer(temp)
    if message == "still open":
        result.close()
    assert (tree(model), names(model.parent)) == (OLD, ["model"])


@pytest.mark.parametrize(
    ("owner", "call", "code"),
    [(_swap, "exchange", errno.EINVAL), (os, "link", errno.EPERM), (os, "link", errno.ENOSYS)],
    ids=["NFS", "exFAT", "bucket"],
)
def test_storage_that_cannot_replace_a_folder_is_refused_before_the_writer_runs(
    model, monkeypatch, owner, call, code
):
    monkeypatch.setattr(owner, call, refusing(code))
    refused = pytest.raises(safe.CheckpointError, match="cannot be replaced atomically")
    with refused, safe.atomic(model):
        pytest.fail("the writer's time would be wasted")
    assert (tree(model), names(model.parent)) == (OLD, ["model"])
    with safe.atomic(model / "config") as temp:
        temp.write_text("a file still can be")


def test_on_a_bucket_a_new_folder_is_refused_too(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", refusing(errno.ENOSYS))
    with pytest.raises(safe.CheckpointError, match="a bucket"), safe.atomic(tmp_path / "a") as temp:
        write(temp, NEW)
    assert names(tmp_path) == []


def test_a_path_that_cannot_be_replaced_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("disk/model")
    for name, message in [("pipe", "neither"), ("link", "mounted"), ("link/a", "mounted")]:
        with pytest.raises(safe.CheckpointError, match=message), safe.atomic(tmp_path / name):
            pass
    with pytest.raises(ValueError, match="is a URL"), safe.atomic("gs://bucket/model.pt"):
        pass


def test_the_next_save_clears_what_a_killed_one_left(tmp_path):
    python("with savecheck.safe.atomic(sys.argv[1] + '/a'): os._exit(9)", tmp_path)
    assert len(names(tmp_path)) == 2
    with safe.atomic(tmp_path / "a") as temp:
        temp.touch()
    assert names(tmp_path) == ["a"]
