"""The engine's main paths with the real torch: commands, races, gloo and both backends."""

import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from judging import INCIDENTS, LIBRARIES, call, changes, judge

SAVE = """
import os, torch
torch.manual_seed(int(os.environ["SAVECHECK_VERSION"]))
torch.save(torch.randn(160, 160), os.environ["SAVECHECK_DIR"] + "/model.pt")
"""
LOAD = """
import os, torch
print(torch.load(os.environ["SAVECHECK_DIR"] + "/model.pt").tolist())
"""


@pytest.mark.slow
def test_torch_as_commands_on_a_full_disk_and_after_a_cut_copy(tmp_path: Path) -> None:
    save, load = (shlex.join([sys.executable, "-c", code]) for code in (SAVE, LOAD))
    judged = judge(
        tmp_path, "--save", save, "--load", load, "--faults=enospc,truncate", "--max-trials=3"
    )
    assert judged.broken == {"atomic"}
    assert judged.outcomes("enospc") == {("failed", "refused")}
    assert "unexpected pos" in judged.messages("enospc", "save")
    assert judged.family("truncate")["guarantees"]["detectable"] == "held"
    assert "failed finding central directory" in judged.messages("truncate", "load")


def test_rivals_in_the_zip_format_load_silently_mixed(tmp_path: Path) -> None:
    judged = judge(tmp_path, LIBRARIES / "torch_save.py", "--faults=concurrent", "--races=rivals")
    finding = judged.finding(guarantee="detectable", cause="shared-file")
    assert (finding["save"], finding["load"]) == ("ok", "wrong")
    assert changes(finding)


@pytest.mark.slow
def test_ranks_that_write_the_same_zip_do_no_harm(tmp_path: Path) -> None:
    flags = ["--faults=concurrent", "--races=ranks", "--ranks=2"]
    judged = judge(tmp_path, LIBRARIES / "torch_save.py", *flags)
    assert judged.report["coverage"]["schedules"] > 2
    assert judged.outcomes("concurrent") == {("ok", "new")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "guarantee"),
    [
        ([INCIDENTS / "all_ranks.toml"], "honest"),
        ([LIBRARIES / "torch_save.py", "--faults=concurrent", "--races=rivals"], "detectable"),
    ],
    ids=["legacy ranks", "zip rivals"],
)
def test_a_race_replays_alike_a_hundred_times_on_a_busy_host(
    tmp_path: Path, scenario: list[object], guarantee: str
) -> None:
    command = judge(tmp_path, *scenario).finding(guarantee=guarantee)["replay"] + " --jobs 1"
    # Each replay is in the way of the others.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as pool:
        replays = list(pool.map(lambda _: call("sh", "-c", command), range(100)))
    assert {(replay.returncode, replay.stdout) for replay in replays} == {(1, replays[0].stdout)}
    assert "still there" in replays[0].stdout


def test_gloo_runs_unchanged_while_the_ranks_are_interleaved(tmp_path: Path) -> None:
    flags = ["--faults=concurrent", "--races=ranks", "--max-trials=4"]
    judged = judge(tmp_path, LIBRARIES / "dcp_ranks.toml", *flags)
    assert judged.passed
    assert judged.outcomes("concurrent") == {("ok", "new")}


@pytest.mark.parametrize(
    "workload", ["safetensors_file.py", pytest.param("torch_save.py", marks=pytest.mark.slow)]
)
def test_both_backends_give_the_same_guarantees(tmp_path: Path, workload: str) -> None:
    grids = []
    for backend in ("fuse", "ptrace"):
        report = judge(tmp_path / backend, LIBRARIES / workload, "--backend", backend).report
        assert report["backend"] == backend
        assert "untested" not in report["guarantees"].values()
        grids.append({family["fault"]: family["guarantees"] for family in report["families"]})
    assert grids[0] == grids[1]
