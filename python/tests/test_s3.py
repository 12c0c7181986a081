"""Real clients on savecheck's bucket, and the safe saver on its URL."""

import os
import sys
from pathlib import Path

import pytest
from judging import COMMAND, ENV, ROOT, call, judge

slow = pytest.mark.slow
SAFE = ROOT / "scenarios/python"
ALL_THAT_A_BUCKET_TESTS = {"honest", "detectable", "atomic", "verified", "recoverable"}


@pytest.fixture(autouse=True)
def python_on_the_path(monkeypatch):
    monkeypatch.setitem(ENV, "PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def held(judged):
    return {name for name, status in judged.report["guarantees"].items() if status == "held"}


def test_one_object_is_replaced_atomically(tmp_path):
    assert judge(tmp_path, "s3_boto3", "--faults=error,kill", command="scenarios run").passed


@pytest.mark.parametrize(
    ("name", "family", "cause"),
    [
        ("s3_pyarrow_copy", "error", "swallowed-error"),
        pytest.param("s3_pyarrow_stream", "signal", "published-on-interrupt", marks=slow),
        pytest.param("s3_s3fs", "signal", "published-on-interrupt", marks=slow),
        pytest.param("s3_torchconnector", "signal", "published-on-interrupt", marks=slow),
        pytest.param("s3_dcp", "kill", "deleted-before-saving", marks=slow),
        pytest.param("s3_lightning", "error", "swallowed-error", marks=slow),
        pytest.param("s3_lightning_last", "kill", "never-resumes", marks=slow),
    ],
)
def test_each_known_flaw_has_its_cause(tmp_path, name, family, cause):
    judged = judge(tmp_path, name, f"--faults={family}", command="scenarios run")
    causes = {finding["cause"] for finding in judged.report["findings"]}
    assert cause in causes and "unknown" not in causes


@slow
@pytest.mark.parametrize(
    "arguments",
    ["safe_torch.py", "safe_torch.py --ranks=2", "safe_lightning.py", "safe_dcp.py --ranks=2"],
)
def test_the_store_and_the_adapters_hold_all_that_a_bucket_can_test(tmp_path, arguments):
    file, *flags = arguments.split()
    assert held(judge(tmp_path, SAFE / file, "--model=s3", *flags)) == ALL_THAT_A_BUCKET_TESTS


@slow
def test_a_protected_trainer_finds_its_last_checkpoint_in_a_bucket(tmp_path):
    job = [sys.executable, ROOT / "scenarios/buckets/s3_lightning.py", "{dir}", "last", "protected"]
    flags = ["--model=s3", "--faults=kill,error", "--depth=quick", "--out", tmp_path]
    ran = call(COMMAND, "job", *flags, "--", *job)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_safe_saver_on_a_url(tmp_path):
    """`on_a_bucket.py` runs as a setup command, which is how a program gets a bucket to itself."""
    setup = f"{sys.executable} {Path(__file__).with_name('on_a_bucket.py')}"
    flags = ["--model=s3", "--setup", setup, "--save=false", "--load=false", "--out", tmp_path]
    ran = call(COMMAND, "run", *flags)
    assert "the save of version 1 fails" in ran.stderr, ran.stderr
