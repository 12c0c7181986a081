"""A real server on a live mount: Redis with its append-only file, through a power cut."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from gate_support import call, program

CLIENT = ("redis-cli", "-s", "socket")


@contextmanager
def running(*argv: "str | Path", gently: bool = False) -> Iterator[None]:
    with subprocess.Popen(argv) as process:
        try:
            yield
        finally:
            process.terminate() if gently else process.kill()


@contextmanager
def redis(fsync: str) -> Iterator[None]:
    """It ends by SIGKILL."""
    options = ["--port", "0", "--unixsocket", Path("socket").absolute(), "--dir", "data"]
    with running(program("redis-server"), *options, "--appendonly", "yes", "--appendfsync", fsync):
        deadline = time.monotonic() + 60
        while subprocess.run([*CLIENT, "ping"], capture_output=True).stdout != b"PONG\n":
            assert time.monotonic() < deadline, "Redis did not start"
            time.sleep(0.05)
        yield


@pytest.mark.parametrize(("fsync", "kept"), [("always", 200), ("no", 100)])
def test_acknowledged_writes_outlast_a_power_cut_only_with_fsync(fsync: str, kept: int) -> None:
    Path("data").mkdir()
    with running("savecheck", "mount", "data", "--model=ext4", gently=True):
        call("savecheck", "inject", "data")
        with redis(fsync):
            call(*CLIENT, "-r", "100", "incr", "counter")
            call("savecheck", "inject", "data", "--sync")
            assert call(*CLIENT, "-r", "100", "incr", "counter").endswith("200\n")
        call("savecheck", "inject", "data", "--power-cut")
        with redis(fsync):
            assert int(call(*CLIENT, "get", "counter")) == kept
