"""Writers that leave less than they think, and background saves that meet other code."""

import io
import os
import subprocess
import sys
import threading
import time
import zipfile

import numpy
import pytest
import safetensors.numpy
from safe_support import PYTHON_PATH, names, put, python, read

from savecheck import safe
from savecheck.safe import _open_files


@pytest.fixture
def store(tmp_path):
    store = safe.Store(tmp_path, keep=1)
    put(store, 1)
    return store


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_file_that_is_left_open_fails_the_save(store, tmp_path, monkeypatch, has_proc):
    if not has_proc:
        monkeypatch.setattr(_open_files, "_PROC", tmp_path / "absent")
    with pytest.raises(safe.CheckpointError, match="'a/b' is still open"), store.save(2) as folder:
        (folder / "a").mkdir()
        file = (folder / "a/b").open("w")
        file.write("in the buffer")
    file.close()
    assert names(tmp_path) == ["000001-step-1"]


def test_so_does_a_program_that_is_still_writing(store):
    with pytest.raises(safe.CheckpointError, match="still open"), store.save(2) as folder:
        with (folder / "model").open("w") as file:
            program = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        time.sleep(0.1)
    program.communicate(b"late")
    assert store.load(read) == "step 1"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_file_that_is_garbage_or_only_read_does_not(store):
    with store.save(2) as folder:
        (folder / "model").write_text("step 2")
        cycle = [(folder / "other").open("w")]
        cycle.append(cycle)
        del cycle
        reader = (folder / "model").open()
    reader.close()
    assert store.load(read) == "step 2"


def test_nor_does_a_worker_that_was_forked_while_a_file_was_open(tmp_path):
    code = """
done, tell = os.pipe()
with store.save(1) as folder, open(folder / "model", "w") as file:
    if not os.fork():
        os.close(tell), os.read(done, 1), os._exit(0)
"""
    assert python(code, tmp_path).returncode == 0


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def archive(file):
    with zipfile.ZipFile(file, "w") as opened:
        opened.writestr("a", "some text")
        opened.comment = b"a comment"


RECORDS = numpy.dtype([("é", "U3"), ("b", [("c", "f8", (2, 3)), ("d", "M8[ns]")])], align=True)
WHOLE = {
    "a.npy": written(lambda file: numpy.save(file, numpy.ones((3, 5), "f4"))),
    "records.npy": written(lambda file: numpy.save(file, numpy.zeros(2, RECORDS))),
    "scalar": written(lambda file: numpy.save(file, numpy.complex128(1))),
    "a.npz": written(lambda file: numpy.savez(file, a=numpy.ones(3))),
    "rank-0.pt": written(archive),
    "a.safetensors": safetensors.numpy.save({"a": numpy.ones(3), "b": numpy.ones(2)}, {"k": "v"}),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_is_shorter_than_it_says_fails_the_save(store, name):
    data = WHOLE[name]
    for size in (len(data) - 1, len(data) - 12, len(data) // 2, 10):
        with pytest.raises(safe.CheckpointError, match="cut short"), store.save(2) as folder:
            (folder / name).write_bytes(data[:size])
    assert store.load(read) == "step 1"
    with store.save(2) as folder:
        (folder / name).write_bytes(data)


@pytest.mark.parametrize("data", [b"", WHOLE["a.npy"] + WHOLE["a.npy"][:-4]], ids=["0", "second"])
def test_so_does_an_empty_array_file_or_a_cut_second_array(store, data):
    with pytest.raises(safe.CheckpointError, match="cut short"), store.save(2) as folder:
        (folder / "a.npy").write_bytes(data)


def test_what_only_looks_like_such_a_file_is_saved(store):
    files = {
        "model.pt.000": WHOLE["rank-0.pt"][:40],
        "objects.npy": written(lambda file: numpy.save(file, numpy.array([None] * 999))),
        "no rows.npy": written(lambda file: numpy.save(file, numpy.ones((0, 3)))),
        "log.txt": b'received{"a": 1}',
        "framed": (8).to_bytes(8, "little") + b'{"a": 1}',
        "done.pt": b"",
    }
    with store.save(2) as folder:
        for name, data in files.items():
            (folder / name).write_bytes(data)
    assert store.load(names) == sorted([*files, "savecheck-manifest.json"])


def test_a_save_of_another_object_waits_for_a_background_one(tmp_path):
    def slowly(text, folder):
        assert safe.Store(tmp_path / "link").checkpoints() == []
        time.sleep(0.1)
        (folder / "model").write_text(text)

    (tmp_path / "run").mkdir()
    (tmp_path / "link").symlink_to("run")
    safe.Store(tmp_path / "run", keep=1).save_in_background(1, "step 1", slowly)
    put(safe.Store(tmp_path / "link", keep=1), 2)
    assert names(tmp_path / "run") == ["000002-step-2"]


def test_it_hears_of_that_ones_failure_and_another_root_does_neither(tmp_path):
    go_on = threading.Event()
    safe.Store(tmp_path / "a").save_in_background(1, None, lambda *_: go_on.wait(30) / 0)
    put(safe.Store(tmp_path / "b"), 1)
    go_on.set()
    with pytest.raises(ZeroDivisionError):
        safe.Store(tmp_path / "a").wait()


def test_a_fork_neither_waits_for_its_parents_save_nor_reports_it(store, tmp_path):
    code = """
import threading
go_on = threading.Event()
store.save_in_background(2, None, lambda *_: go_on.wait(30) / 0)
if not os.fork():
    print(store.load(lambda folder: (folder / "model").read_text()))
    sys.exit()
print(os.wait()[1])
go_on.set()
"""
    ended = python(code, tmp_path)
    assert (ended.returncode, ended.stdout) == (1, "step 1\n0\n")


CHILD = """
import multiprocessing, sys, time
from savecheck import safe

def write(divisor, folder):
    time.sleep(0.1)
    (folder / "model").write_text(str(1 / divisor))

def child(divisor, waits):
    safe.Store(sys.argv[1]).save_in_background(1, divisor, write)
    try:
        waits and safe.Store(sys.argv[1]).wait()
    except ZeroDivisionError:
        pass

if __name__ == "__main__":
    for args in [(1, False), (0, False), (0, True)]:
        process = multiprocessing.get_context(sys.argv[2]).Process(target=child, args=args)
        process.start()
        process.join()
        print(process.exitcode)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_child_fails_for_a_save_that_it_did_not_wait_for(tmp_path, method):
    (tmp_path / "job.py").write_text(CHILD)
    command = [sys.executable, tmp_path / "job.py", tmp_path / "run", method]
    environment = {**os.environ, "PYTHONPATH": PYTHON_PATH}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert ended.stdout.split() == ["0", "1", "0"], ended.stderr
    assert safe.Store(tmp_path / "run").load(read) == "1.0"
