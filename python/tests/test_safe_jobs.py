"""The ready framework jobs, which fail as they stand, with the safe saver's one line added."""

import sys
from pathlib import Path

import pytest
from judging import ROOT, call, judge

JOBS = ROOT / "scenarios/jobs"
PROTECT = "from savecheck import safe; safe.protect(trainer)"
# The line, and the start of the one that it goes before.
ADDED = {
    "job_trainer": (PROTECT, "last = get_last_checkpoint("),
    "job_lightning": (PROTECT, "last = out / "),
    "job_fsdp2": (
        "from savecheck.safe.dcp import load, save",
        "from torch.distributed.device_mesh",
    ),
}


def protected(name: str, folder: Path) -> Path:
    line, before = ADDED[name]
    source = (JOBS / f"{name}.py").read_text()
    assert source.count(f"\n{before}") == 1
    (folder / f"{name}.py").write_text(source.replace(f"\n{before}", f"\n{line}\n{before}"))
    (folder / f"{name}.toml").write_text((JOBS / f"{name}.toml").read_text())
    return folder / name


@pytest.mark.slow
@pytest.mark.parametrize("name", ADDED)
def test_all_six_guarantees_hold_in_every_family(tmp_path: Path, name: str) -> None:
    judged = judge(tmp_path / "out", protected(name, tmp_path).with_suffix(".toml"))
    assert list(judged.report["guarantees"].values()) == ["held"] * 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "launcher", "flags", "weights"),
    [
        ("job_trainer", [], ["--output_dir"], "final/model.safetensors"),
        ("job_lightning", [], [], "final.safetensors"),
        (
            "job_fsdp2",
            ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"],
            [],
            "final.safetensors",
        ),
    ],
)
def test_the_final_weights_are_the_same(tmp_path: Path, name, launcher, flags, weights) -> None:
    for out, script in [("plain", JOBS / name), ("safe", protected(name, tmp_path))]:
        ran = call(sys.executable, *launcher, f"{script}.py", *flags, tmp_path / out)
        assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "safe" / weights).read_bytes() == (tmp_path / "plain" / weights).read_bytes()
