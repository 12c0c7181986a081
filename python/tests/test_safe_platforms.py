"""The wheel that needs no Rust, and macOS and Windows as far as Linux can stand in for them."""

import errno
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safe_support import PYTHON_PATH, put, read

from savecheck import safe

REPOSITORY = Path(__file__).parents[2]
SAMPLE = REPOSITORY / "safe/samples/safe-format-1"
F_FULLFSYNC = 51


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)


def test_on_macos_every_sync_reaches_the_drive(tmp_path, monkeypatch, macos):
    flushed = []

    def full_fsync(descriptor, command):
        assert command == F_FULLFSYNC
        flushed.append(Path(os.readlink(f"/proc/self/fd/{descriptor}")).name)

    monkeypatch.setattr(fcntl, "fcntl", full_fsync)
    monkeypatch.setattr(os, "fsync", lambda _: pytest.fail("fsync stops at the drive's cache"))
    put(safe.Store(tmp_path), 1)
    assert {"model", "savecheck-manifest.json", tmp_path.name} <= set(flushed)


def test_on_macos_fsync_stands_in_only_where_there_is_nothing_better(tmp_path, monkeypatch, macos):
    def failing(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "fcntl", failing)
    code = errno.ENOTSUP
    put(safe.Store(tmp_path), 1)
    code = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        put(safe.Store(tmp_path), 2)
    assert safe.Store(tmp_path).load(read) == "step 1"


AS_ON_WINDOWS = """
import argparse, dataclasses, hashlib, logging, os, platform, runpy, shutil, sys, tempfile
sys.platform, sys.modules["fcntl"] = "win32", None
del os.uname, os.fork, os.getuid
from savecheck import safe
print(safe.Store(sys.argv[2]).load(lambda folder: (folder / "model.bin").read_text()), end="")
try:
    with safe.Store(sys.argv[2]).save(1): pass
except safe.CheckpointError as error:
    print(error)
os.truncate(os.path.join(sys.argv[2], "000001-step-120/optimizer/\\xe9tat.txt"), 1)
runpy.run_module("savecheck.safe", run_name="__main__")
"""


def test_loading_and_verify_need_nothing_that_windows_lacks(tmp_path):
    command = [
        sys.executable,
        "-c",
        AS_ON_WINDOWS,
        "verify",
        shutil.copytree(SAMPLE, tmp_path / "s"),
    ]
    environment = {**os.environ, "PYTHONPATH": PYTHON_PATH, "PYTHONIOENCODING": "ascii"}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    loaded, saved, _, damage = ended.stdout.splitlines()
    assert (ended.returncode, ended.stderr, loaded) == (1, "", "weights of step 120")
    assert saved.endswith("on Windows, but not save")
    assert damage == "  optimizer/\\xe9tat.txt: short (1 bytes, not 8)"


def test_both_packages_have_one_version():
    files = [REPOSITORY / "Cargo.toml", REPOSITORY / "python/pyproject.toml"]
    versions = {re.search(r'^version = "(.*)"', file.read_text(), re.M)[1] for file in files}
    assert len(versions) == 1


@pytest.mark.slow
def test_the_pure_wheel_works_alone_and_shares_no_file_with_the_full_package(tmp_path):
    def run(*command, **options):
        ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def saver_in_use():
        alone = {"PYTHONPATH": str(site)}
        assert "intact" in run(sys.executable, "-Sm", "savecheck.safe", "verify", SAMPLE, env=alone)
        code = "import savecheck; print(savecheck.safe.__file__)"
        return Path(run(sys.executable, "-Sc", code, env=alone)).parts[-3]

    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    run(*pip, "wheel", "--no-deps", REPOSITORY / "python")
    [wheel] = tmp_path.glob("savecheck_safe-*-py3-none-any.whl")
    run(*pip, "install", "--target", site, wheel)
    assert saver_in_use() == "savecheck_safe"
    # The full package installs this folder, and removing it leaves the folder's caches.
    shutil.copytree(REPOSITORY / "python/savecheck", site / "savecheck")
    assert saver_in_use() == "savecheck"
    for file in (site / "savecheck").rglob("*.py"):
        file.unlink()
    assert saver_in_use() == "savecheck_safe"
