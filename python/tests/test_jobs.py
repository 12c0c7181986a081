"""What `savecheck job` finds by itself in training jobs as users write them."""

import os
import re
import sys
from pathlib import Path

import pytest
from judging import COMMAND, ENV, ROOT, Judged, call, judge

from savecheck import testing

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def torchrun_on_the_path(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(ENV, "PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def ready(name: str, out: Path, *flags: object) -> Judged:
    return judge(out, name, *flags, command="scenarios run")


def causes(judged: Judged) -> set[str]:
    return {finding["cause"] for finding in judged.report["findings"]}


def test_a_kill_inside_a_save_stops_every_restart_of_trainer(tmp_path: Path) -> None:
    judged = ready("job_trainer", tmp_path, "--faults=kill")
    assert causes(judged) == {"visible-before-complete"}
    finding = judged.finding(guarantee="atomic")
    assert finding["load"] == "refused"
    assert finding["lost"].startswith("the work since `checkpoint-2`, once `checkpoint-4`")
    outline = judged.report["job"]
    assert (outline["unit"], outline["series"]) == ("optimizer-step", ["checkpoint-*"])
    # Resumed from its last checkpoint, `Trainer` takes one more step, at a rate of 0.
    assert [checkpoint["at"] for checkpoint in outline["checkpoints"]] == [2, 4, 6, 7]
    assert [family["worst_loss"] for family in judged.report["families"]] == [2]
    assert finding["fix"].startswith("keep two checkpoints")
    assert any(", in transformers/" in (step["source"] or "") for step in finding["operations"])


@slow
def test_trainer_resumes_without_its_optimizer_and_ends_otherwise(tmp_path: Path) -> None:
    finding = ready("job_trainer", tmp_path, "--faults=truncate").finding(guarantee="detectable")
    assert (finding["cause"], finding["load"]) == ("no-checksum", "wrong")
    names = {Path(file).name for file in finding["files"]}
    assert {"optimizer.pt", "scheduler.pt", "rng_state.pth"} <= names


@slow
def test_lightning_copies_over_its_last_checkpoint_unless_tmpdir_is_moved(tmp_path: Path) -> None:
    finding = ready("job_lightning", tmp_path, "--faults=kill").finding(guarantee="atomic")
    assert finding["cause"] == "moved-across-filesystems"
    assert finding["fix"].startswith("set TMPDIR")
    assert ready("job_lightning", tmp_path, "--faults=kill", "--tmpdir=inside").passed


@slow
def test_the_plain_loop_saves_half_a_step_in_its_handler(tmp_path: Path) -> None:
    judged = ready("job_plain_loop", tmp_path, "--faults=kill,signal")
    assert judged.finding(guarantee="atomic", fault="kill")["cause"] == "overwritten-in-place"
    assert judged.finding(guarantee="detectable", fault="signal")["cause"] == "saved-mid-step"


@slow
def test_its_twin_holds_everything_in_every_family(tmp_path: Path) -> None:
    judged = ready("job_plain_loop_fixed", tmp_path)
    assert set(judged.report["guarantees"].values()) == {"held"}


@slow
@pytest.mark.parametrize("name", ["job_fsdp2", "job_fsdp2_torchrun"])
def test_all_ranks_restart_and_trip_over_an_unfinished_folder(tmp_path: Path, name: str) -> None:
    judged = ready(name, tmp_path, "--faults=kill", "--max-trials=12")
    assert judged.finding(guarantee="atomic")["cause"] == "visible-before-complete"
    assert ("killed", "old") in judged.outcomes("kill")


def test_the_pytest_helper_takes_a_job(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SAVECHECK_BIN", str(ROOT / "target/debug/savecheck"))
    job = [sys.executable, ROOT / "tests/support/workloads/job.py", "{dir}"]
    result = testing.check(job=job, result=["total", "state"], faults=["kill"])
    assert result.report["scenarios"][0]["guarantees"]["detectable"] == "held"


@slow
@pytest.mark.parametrize(
    "launcher",
    ["torchrun --standalone --nproc-per-node 2", "accelerate launch --multi_gpu --num_processes 2"],
)
def test_the_ranks_of_a_launcher_are_killed_one_at_a_time(tmp_path: Path, launcher: str) -> None:
    job = [*launcher.split(), ROOT / "tests/support/workloads/torch_habits.py", "{dir}", "ddp"]
    flags = ["--faults=kill", "--depth=quick", "--max-trials=12", "--out", tmp_path]
    ran = call(COMMAND, "job", *flags, "--", *job, "drops-optimizer")
    assert ran.returncode == 1 and "run whole" not in ran.stdout, ran.stdout + ran.stderr
    assert re.search(r"ranks +2", call(COMMAND, "job", "--dry-run", "--", *job).stdout)
