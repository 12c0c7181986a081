"""The safe saver under savecheck. reports/safe_matrix/run.py does this at greater length."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SAVECHECK = Path(os.environ.get("SAVECHECK_BIN", "target/debug/savecheck")).absolute()
WORKLOADS = REPOSITORY / "scenarios/python"


def verdicts(workload: Path, flags: str, out: Path, status: int = 0) -> dict[str, str]:
    command = [str(SAVECHECK), "run", str(workload), "--python", sys.executable, "--out", str(out)]
    command += [] if "--depth" in flags else ["--depth", "quick"]
    ended = subprocess.run(
        [*command, *flags.split()],
        env={**os.environ, "PYTHONPATH": str(REPOSITORY / "python")},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == status, ended.stdout + ended.stderr
    return dict(json.loads((out / "report.json").read_text())["scenarios"][0]["guarantees"])


@pytest.mark.parametrize(
    ("workload", "flags"),
    [
        ("safe_background.py", "--history 0"),
        pytest.param(
            "safe_shards.py",
            "--model nfs --ranks 2 --races ranks,rivals,reader,early-reader",
            marks=pytest.mark.slow,
        ),
        pytest.param("safe_safetensors.py", "--history 3", marks=pytest.mark.slow),
        *(
            pytest.param(
                "safe_shards.py", f"--model {model} --nodes 2 --history 2", marks=pytest.mark.slow
            )
            for model in ("mountpoint-s3", "gcsfuse")
        ),
        pytest.param("safe_marker.py", "--history 2", marks=pytest.mark.slow),
        pytest.param("safe_dcp.py", "", marks=pytest.mark.slow),
        pytest.param("safe_lightning.py", "", marks=pytest.mark.slow),
        pytest.param("safe_torch.py", "", marks=pytest.mark.slow),
        pytest.param("safe_pretrained.py", "", marks=pytest.mark.slow),
    ],
)
def test_all_six_guarantees_hold(tmp_path: Path, workload: str, flags: str) -> None:
    assert list(verdicts(WORKLOADS / workload, flags, tmp_path).values()) == ["held"] * 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "flags"),
    [
        ("safe_atomic_torch.py", ""),
        ("safe_atomic_torch.py", "--history 0 --model nfs"),
        ("safe_atomic_pretrained.py", ""),
        # No writer can help a reader that opens one changing file after another.
        ("safe_atomic_folder.py", "--races rivals"),
    ],
)
def test_atomic_holds_all_but_verified(tmp_path: Path, workload: str, flags: str) -> None:
    found = verdicts(WORKLOADS / workload, flags, tmp_path)
    assert [name for name, verdict in found.items() if verdict != "held"] == ["verified"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "storage",
    [
        "--model mountpoint-s3 --nodes 2",
        "--model gcsfuse --nodes 2",
        "--model nfs --nodes 2 --locks ineffective",
        "--model posix --locks ineffective",
        "--model ext4 --locks unsupported",
        "--model xfs",
        "--model btrfs",
    ],
)
def test_they_hold_for_ranks_that_save_again_and_again(tmp_path: Path, storage: str) -> None:
    flags = f"{storage} --ranks 2 --load-ranks 2 --saves 2 --max-trials 6"
    assert list(verdicts(WORKLOADS / "safe_shards.py", flags, tmp_path).values()) == ["held"] * 6


@pytest.mark.slow
@pytest.mark.parametrize("history", [1, 2], ids=["the same step", "the next step"])
def test_a_trainers_checkpoint_outlasts_a_fault_in_the_next_save(tmp_path, history):
    flags = f"--history {history} --faults enospc,error,kill,power,torn,corrupt"
    found = verdicts(WORKLOADS / "safe_trainer_folder.py", flags, tmp_path)
    assert list(found.values()) == ["held"] * 6


@pytest.mark.slow
def test_an_error_that_a_first_save_survives_leaves_no_folder_unsynced(tmp_path: Path) -> None:
    flags = "--history 0 --faults error,power --depth standard"
    assert verdicts(WORKLOADS / "safe_shards.py", flags, tmp_path)["durable"] == "held"


def test_on_nfs_the_stores_fsync_hears_what_a_writers_close_ignored(tmp_path: Path) -> None:
    flags = "--model nfs --faults error --depth standard"
    assert verdicts(WORKLOADS / "safe_safetensors.py", flags, tmp_path)["honest"] == "held"


def test_a_full_disk_is_reported_as_one_whatever_the_writer_said(tmp_path: Path) -> None:
    """Any other error is swallowed here, which would break `honest`."""
    workload = tmp_path / "vague.py"
    workload.write_text(f"""
import sys
sys.path.append({str(WORKLOADS)!r})
from safe_shards import load, safe, state, store_in, write

def writes(state, folder):
    try:
        write(state, folder)
    except OSError:
        return False
    return True

def save(state, dir):
    try:
        with store_in(dir).save(int(state["step"])) as folder:
            if not writes(state, folder):
                raise RuntimeError("unexpected pos")
    except safe.DiskFullError:
        raise
    except Exception:
        pass
""")
    assert verdicts(workload, "--faults enospc", tmp_path / "out")["honest"] == "held"
