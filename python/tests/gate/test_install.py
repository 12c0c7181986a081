"""The packages, built from the checkout's files, installed elsewhere, and put to their main job."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from gate_support import CHECKOUT, IN_PLACE, QUICK, call, judge, program

pytestmark = pytest.mark.slow

# Both builds use the dev profile and share this folder, to compile each dependency once.
TARGET = str(CHECKOUT / "target/packages")
USERS_TEST = """
from savecheck.testing import check

def test_it():
    check("safely.py", faults=["enospc", "power"], depth="quick", require="atomic,durable")
"""
SAFELY = """
from savecheck import safe

def state(version): return bytes([version]) * 5000
def load(dir): return safe.Store(dir).load(lambda folder: (folder / "model").read_bytes())
def save(state, dir):
    with safe.Store(dir).save(state[0]) as folder:
        (folder / "model").write_bytes(state)
"""


@pytest.fixture
def source(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A repository of what git tracks or would, so that no ignored file can be relied on."""
    listed = call("git", "-C", CHECKOUT, "ls-files", "-zco", "--exclude-standard")
    source = tmp_path / "source"
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)
    git = ["git", "-C", str(source), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in [["init", "-q"], ["add", "-A"], ["commit", "-qnm", "test"]]:
        call(*git, *step)
    (tmp_path / "bin/savecheck").unlink()
    monkeypatch.delenv("SAVECHECK_BIN")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return source


def does_the_main_job(root: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
    assert shutil.which("savecheck") == str(root / "bin/savecheck")
    call("savecheck", "init")
    assert "PASS workload" in call("savecheck", "run", "workload.py", *QUICK)
    output = judge(IN_PLACE, *QUICK, status=1)
    assert "overwritten in place" in Path("savecheck-out/report.html").read_text()
    replay = output.split("replay  ")[1].splitlines()[0]
    assert replay.startswith("savecheck replay ")
    call("sh", "-c", replay, status=1)
    job = [sys.executable, CHECKOUT / "scenarios/jobs/job_plain_loop_fixed.py", "{dir}"]
    assert "loses at most" in call("savecheck", "job", "--faults=kill", "--depth=quick", "--", *job)
    bucket = ["s3_pyarrow_copy", "--faults=error", "--python", sys.executable]
    output = call("savecheck", "scenarios", "run", *bucket, status=1)
    assert "model s3" in output and "swallowed-error" in output


def test_the_wheel(source: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    uv, venv = program("uv"), tmp_path / "venv"
    build = [sys.executable, "-m", "maturin", "build", "--locked", "--profile=dev", "--out=dist"]
    call(*build, "--manifest-path", source / "Cargo.toml", CARGO_TARGET_DIR=TARGET)
    shutil.rmtree(source)
    (wheel,) = Path("dist").glob("*.whl")
    call(uv, "venv", "--python", sys.executable, venv)
    call(uv, "pip", "install", "--python", venv, wheel, "pytest")
    # Not activated: the helper finds the command and the interpreter by itself.
    Path("safely.py").write_text(SAFELY)
    Path("test_user.py").write_text(USERS_TEST)
    assert "1 passed" in call(venv / "bin/python", "-m", "pytest", "test_user.py")
    does_the_main_job(venv, monkeypatch)


def test_cargo_install_from_a_git_url(
    source: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    install = ["cargo", "install", "--locked", "--debug", "--target-dir", TARGET, "--root", "root"]
    call(*install, "--git", source.as_uri(), "savecheck")
    shutil.rmtree(source)
    does_the_main_job(tmp_path / "root", monkeypatch)
