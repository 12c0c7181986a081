"""The state at a resume: each part that a torch job can drop, in the shapes that real jobs have."""

import json
import sys
from pathlib import Path

import pytest
from habits import EVERYTHING, JOB, check, drops, passes
from judging import COMMAND, ROOT, call

slow = pytest.mark.slow


def test_a_job_that_restores_everything_holds_detectable_without_a_result(tmp_path):
    judged = passes(tmp_path, f"{EVERYTHING} noise draws-in-the-loss", trials=12)
    assert judged.report["guarantees"]["detectable"] == "held"
    assert judged.report["guarantees"]["honest"] == "untested"
    assert judged.report["job"]["state"]["unseen"] == []


def test_the_parts_that_are_dropped_are_named_with_their_values_and_lines(tmp_path):
    habits = "noise averages drops-optimizer drops-torch drops-average drops-buffers"
    finding = drops(tmp_path, habits)
    assert finding["parts"] == ["weights", "buffers", "optimizer", "random"]
    assert "`exp_avg` of `model.0.weight` is missing" in finding["load_message"]
    assert "the global generator of torch differs" in finding["load_message"]
    assert "optimizer.load_state_dict" in finding["fix"]


@slow
@pytest.mark.parametrize("noise", ["", "noise"])
@pytest.mark.parametrize(
    ("habits", "part", "says"),
    [
        ("drops-a-layer", "weights", "`model.3.bias` differs"),
        ("averages drops-average", "weights", "average"),
        ("shadows drops-shadow", "weights", "`shadow[0]` differs"),
        ("drops-penalty", "weights", "the gradients differ"),
        ("drops-buffers", "buffers", "running_mean"),
        ("accumulates drops-optimizer", "optimizer", "is missing"),
        ("two-optimizers drops-critics-optimizer", "optimizer", "critic.weight"),
        ("scales drops-scaler", "optimizer", "the scaler's"),
        ("drops-schedule", "learning-rate", "`lr` is 0.01 in place of 0.005"),
        ("compiles drops-torch", "random", "of torch"),
        ("augments drops-numpy", "random", "of numpy"),
        ("draws-in-the-loss drops-python", "random", "of Python"),
        ("workers drops-data", "data", "the input of"),
        ("unseeded drops-data", "data", "the input of"),
    ],
)
def test_each_part_is_found_alone(tmp_path, habits, part, says, noise):
    finding = drops(tmp_path, f"{habits} {noise}")
    assert finding["parts"] == [part], finding["load_message"]
    assert says in finding["load_message"]


@slow
@pytest.mark.parametrize(
    "habits",
    [
        EVERYTHING,
        "drops-numpy drops-python shadows",
        "unseeded noise workers two-optimizers",
        "compiles noise",
    ],
)
def test_what_no_step_depends_on_may_differ(tmp_path, habits):
    assert passes(tmp_path, habits, trials=30).report["guarantees"]["detectable"] == "held"


@slow
def test_a_checkpoint_is_compared_with_the_very_run_that_saved_it(tmp_path):
    habits = "noise two-optimizers averages saves-when-told"
    passes(tmp_path, habits, "--faults=kill,signal,enospc", "--signals=TERM", trials=25)


@slow
def test_each_rank_of_ddp_is_compared(tmp_path):
    passes(tmp_path, "ddp", "--ranks=2")
    assert drops(tmp_path, "ddp drops-optimizer", "--ranks=2")["parts"] == ["optimizer"]


@slow
def test_a_step_that_is_taken_twice_is_found(tmp_path):
    assert "data" in drops(tmp_path, "noise repeats-a-step")["parts"]


@slow
def test_what_cannot_be_seen_is_said_and_not_passed(tmp_path):
    judged = passes(tmp_path, "compiles-the-loss noise")
    assert judged.report["job"]["state"]["unseen"] == ["data"]
    assert judged.report["guarantees"]["detectable"] == "untested"
    assert "not seen, and so not passed: data" in " ".join(judged.text.split())


@slow
def test_a_baseline_excuses_only_the_parts_that_it_lists(tmp_path):
    drops(tmp_path, "drops-data")
    known = json.loads(call(COMMAND, "baseline", tmp_path).stdout)
    [flaw] = known["baseline"][0]["known"]
    assert flaw["parts"] == ["data"]
    file = tmp_path / "known.json"
    file.write_text(json.dumps(known))
    passes(tmp_path, "drops-data", "--baseline", file)
    for more in ("drops-optimizer", "drops-schedule"):
        assert not check(tmp_path, f"drops-data {more}", "--baseline", file).passed
    del flaw["parts"]
    file.write_text(json.dumps(known))
    passes(tmp_path, "drops-data drops-optimizer", "--baseline", file)


@slow
@pytest.mark.parametrize("habits", [EVERYTHING, "compiles workers"])
def test_watching_does_not_change_the_result(tmp_path: Path, habits):
    assert call(sys.executable, JOB, tmp_path, *habits.split()).returncode == 0
    same = f"cmp {{dir}}/final.pt {tmp_path}/final.pt"
    passes(tmp_path / "out", habits, "--result-cmd", same, trials=1)


READY = {
    "trainer": ("weights optimizer learning-rate random data", ["--output_dir", "{dir}"]),
    "lightning": ("weights optimizer data", ["{dir}"]),
    "fsdp2": ("weights optimizer random", ["{dir}"]),
}


@slow
@pytest.mark.parametrize("noise", ["exact", "noise"])
@pytest.mark.parametrize(
    ("job", "part"), [(job, it) for job in READY for it in [*READY[job][0].split(), "nothing"]]
)
def test_each_part_of_a_ready_job_is_found_alone(tmp_path, job, part, noise):
    command = [ROOT / "python/tests/dropping.py", ROOT / f"scenarios/jobs/job_{job}.py", part]
    # Their saves do not stand a kill, which is not the matter here.
    flags = ["--faults=short-write", "--max-trials=1", "--jobs=1", "--out", tmp_path]
    flags += ["--ranks=2"] if job == "fsdp2" else []
    ran = call(COMMAND, "job", *flags, "--", sys.executable, *command, noise, *READY[job][1])
    assert ran.returncode == (part != "nothing"), ran.stdout + ran.stderr
    report = json.loads((tmp_path / "report.json").read_text())["scenarios"][0]
    assert report["job"]["state"]["is_deterministic"] == (noise == "exact")
    if part == "nothing":
        assert report["guarantees"]["detectable"] == "held"
    else:
        assert [it.get("parts") for it in report["findings"]] == [[part]], ran.stdout
