"""The files that `.ci/release` has left in dist/, on hosts that have nothing else."""

import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from gate_support import CHECKOUT, IN_PLACE, QUICK, call, judge, program

DIST = CHECKOUT / "dist"
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def released() -> None:
    if not (DIST / "SHA256SUMS").exists():
        assert "SAVECHECK_NO_SKIP" not in os.environ, "run .ci/release first"
        pytest.skip("run .ci/release first")
    call("env", "--chdir", DIST, "sha256sum", "--check", "SHA256SUMS")


def test_the_wheel_installs_without_rust_and_explains_a_finding(monkeypatch) -> None:
    call(sys.executable, "-m", "venv", "fresh")
    monkeypatch.setenv("PATH", f"{Path('fresh/bin').resolve()}:/usr/bin:/bin")
    call("pip", "install", "--no-index", "--find-links", DIST, "savecheck", "savecheck-safe")
    call("python", "-I", "-c", "import savecheck.safe, savecheck.testing")
    assert "overwritten in place" in judge(IN_PLACE, *QUICK, status=1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a root")
def test_the_binary_runs_in_a_root_with_only_a_static_shell() -> None:
    for folder in ("bin", "proc", "dev", "tmp"):
        Path("root", folder).mkdir(parents=True)
    shutil.copy(program("busybox"), "root/bin/sh")
    call("tar", "-xzf", DIST / f"savecheck-{platform.machine()}-linux.tar.gz", "-C", "root")
    enter = "mount --bind root root && mount -t proc proc root/proc && mount --rbind /dev root/dev"
    demo = call("unshare", "--mount", "sh", "-c", f"{enter} && chroot root /savecheck demo")
    assert "overwritten in place" in demo
