"""What the ready scenarios find in the pinned releases, and that a real filesystem agrees."""

import importlib
import json
import re
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from judging import COMMAND, ENV, LIBRARIES, ROOT, Judged, call, changes, extract, judge

slow = pytest.mark.slow
NAMES = sorted({file.stem for file in LIBRARIES.glob("*.*")})
JOBS = [file.stem for file in (ROOT / "scenarios/jobs").glob("*.toml")]
BUCKETS = [file.stem for file in (LIBRARIES.parent / "buckets").glob("*.toml")]
LOST = ("failed", "refused")


def ready(name: str, out: Path, *flags: object) -> Judged:
    return judge(out, name, *flags, command="scenarios run")


def test_the_list_names_every_ready_scenario() -> None:
    listed = call(COMMAND, "scenarios").stdout.splitlines()
    assert sorted(line.split()[0] for line in listed) == sorted(NAMES + JOBS + BUCKETS)


def test_an_unknown_name_is_answered_with_the_known_ones(tmp_path: Path) -> None:
    ran = call(COMMAND, "scenarios", "run", "torch", "--out", tmp_path / "out")
    assert ran.returncode == 2
    assert "torch_save" in ran.stderr
    assert not (tmp_path / "out").exists()


def test_a_copy_runs_where_it_is_put(tmp_path: Path) -> None:
    assert call(COMMAND, "scenarios", "copy", "safetensors_file", tmp_path / "own").returncode == 0
    judged = judge(tmp_path / "out", tmp_path / "own/safetensors_file.py", "--faults=enospc,kill")
    assert judged.passed
    assert judged.outcomes("enospc") == {("failed", "old")}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("torch_jit", "overwritten-in-place"),
        pytest.param("lightning_trainer", "moved-across-filesystems", marks=slow),
        pytest.param("torch_save", "overwritten-in-place", marks=slow),
        pytest.param("torch_legacy", "overwritten-in-place", marks=slow),
        pytest.param("transformers_single", "overwritten-in-place", marks=slow),
        pytest.param("accelerate_state", "overwritten-in-place", marks=slow),
        pytest.param("dcp_ranks", "overwritten-in-place", marks=slow),
        pytest.param("orbax_force", "deleted-before-saving", marks=slow),
    ],
)
def test_a_full_disk_destroys_the_checkpoint(tmp_path: Path, name: str, cause: str) -> None:
    finding = ready(name, tmp_path, "--faults=enospc").finding(guarantee="atomic", cause=cause)
    assert (finding["save"], finding["load"]) == LOST


@pytest.mark.parametrize("name", ["orbax_manager", "safe_saver"])
def test_a_full_disk_leaves_the_checkpoint(tmp_path: Path, name: str) -> None:
    judged = ready(name, tmp_path, "--faults=enospc", "--max-trials=8")
    assert judged.passed
    assert ("failed", "old") in judged.outcomes("enospc")


@slow
def test_a_full_disk_aborts_a_jit_save(tmp_path: Path) -> None:
    assert "what():" in ready("torch_jit", tmp_path, "--faults=enospc").messages("enospc", "save")


@slow
def test_a_cut_zip_is_refused_in_several_ways(tmp_path: Path) -> None:
    judged = ready("torch_save", tmp_path, "--faults=truncate")
    assert judged.outcomes("truncate") == {("ok", "refused")}
    for message in ("failed finding central directory", "EOFError", "Errno 22"):
        assert message in judged.messages("truncate", "load")


@slow
def test_a_reader_loses_the_step_that_orbax_prunes(tmp_path: Path) -> None:
    judged = ready("orbax_manager", tmp_path, "--faults=concurrent", "--races=reader")
    assert judged.finding(guarantee="atomic")["cause"] == "pruned-under-reader"


@slow
def test_shards_of_two_versions_load_as_one_model(tmp_path: Path) -> None:
    judged = ready("transformers_sharded", tmp_path, "--faults=enospc")
    finding = judged.finding(guarantee="detectable", cause="not-committed-together")
    assert set(changes(finding).values()) == {"old"}


@slow
def test_shards_saved_over_a_single_file_load_as_the_old_weights(tmp_path: Path) -> None:
    workload = tmp_path / "grown.py"
    workload.write_text(
        f"import sys; sys.path.append({str(LIBRARIES)!r})\n"
        "import transformers_sharded, transformers_single\n"
        "from transformers_single import load, state\n"
        "def save(state, dir):\n"
        "    grown = (dir / 'config.json').exists()\n"
        "    (transformers_sharded if grown else transformers_single).save(state, dir)\n"
    )
    judged = judge(tmp_path / "out", workload, "--faults=truncate", "--max-trials=1")
    assert judged.finding(guarantee="honest", fault="control")["load"] == "old"


@slow
def test_lightning_with_tmpdir_inside_is_safe_until_python_gives_up_on_it(tmp_path: Path) -> None:
    judged = ready("lightning_tmpdir_inside", tmp_path, "--faults=enospc,kill")
    assert judged.family("kill")["guarantees"]["atomic"] == "held"
    assert ("failed", "old") in judged.outcomes("enospc")
    assert "'/tmp/" in judged.finding(guarantee="atomic", fault="enospc")["save_message"]


@slow
def test_lightning_swallows_a_permission_error(tmp_path: Path) -> None:
    judged = ready("lightning_tmpdir_inside", tmp_path, "--faults=error")
    finding = judged.finding(guarantee="honest")
    assert "EACCES" in finding["trial"]
    assert (finding["save"], finding["load"]) == ("ok", "old")


@slow
def test_an_async_save_that_fails_exits_zero(tmp_path: Path) -> None:
    judged = ready("dcp_async", tmp_path, "--faults=enospc", "--max-trials=4")
    assert judged.finding(guarantee="honest")["save"] == "ok"


def test_numpy_reports_success_when_its_last_buffer_fails(tmp_path: Path) -> None:
    finding = ready("numpy_save", tmp_path, "--faults=enospc").finding(guarantee="honest")
    size = (extract(finding, tmp_path / "left") / "weights.npy").stat().st_size

    # The kernel's own limit on file size cuts the same write short on a real filesystem.
    code = "import pathlib, numpy_save as n; n.save(n.state(2), pathlib.Path())"
    subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=tmp_path,
        env={**ENV, "PYTHONPATH": str(LIBRARIES)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        check=True,
    )
    assert (tmp_path / "weights.npy").read_bytes() == (tmp_path / "left/weights.npy").read_bytes()


def test_an_emptied_onnx_file_loads_as_a_model_without_weights(tmp_path: Path) -> None:
    finding = ready("onnx_save", tmp_path, "--faults=kill").finding(guarantee="detectable")
    file = extract(finding, tmp_path / "left") / "model.onnx"
    assert file.stat().st_size == 0
    assert not importlib.import_module("onnx").load(file).graph.initializer


@pytest.mark.parametrize("name", ["safetensors_file", pytest.param("torch_save", marks=slow)])
def test_damage_loads_silently(tmp_path: Path, name: str) -> None:
    judged = ready(name, tmp_path, "--faults=corrupt", "--require=verified")
    assert judged.finding(guarantee="verified", cause="no-checksum")["load"] == "wrong"


def test_the_scoreboard_has_every_scenario_and_its_commands_replay(tmp_path: Path) -> None:
    scoreboard = (ROOT / "reports/scoreboard.md").read_text()
    assert re.findall(r"^### (\S+)", scoreboard, re.MULTILINE) == NAMES
    commands = re.findall(r"savecheck (run \S+/(?:numpy_save|safetensors_file).*)", scoreboard)
    assert commands
    for command in commands:
        flags = [*shlex.split(command), "--python", sys.executable, "--out", str(tmp_path)]
        ran = subprocess.run([COMMAND, *flags], cwd=ROOT, capture_output=True, text=True)
        assert ran.returncode == 1, ran.stdout + ran.stderr
        assert json.loads((tmp_path / "report.json").read_text())["scenarios"][0]["findings"]


@slow
@pytest.mark.parametrize("name", NAMES)
def test_forks_and_fresh_processes_give_the_same_verdicts(tmp_path: Path, name: str) -> None:
    # Each fresh process pays for its imports, so this takes few trials of each family.
    flags = ["--max-trials=2", "--faults=enospc,error,kill,power,truncate"]
    forked, fresh = (
        ready(name, tmp_path / isolation, *flags, f"--isolation={isolation}")
        for isolation in ("fork", "spawn")
    )
    assert [family["guarantees"] for family in forked.report["families"]] == [
        family["guarantees"] for family in fresh.report["families"]
    ]
