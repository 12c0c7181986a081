"""Saves of several ranks, each on a thread."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from savecheck import safe
from savecheck.safe import _seal
from savecheck.safe._team import Team

Writer = Callable[[int, Path], object]


def save_together(root: Path, count: int, write: Writer, job: str = "job") -> list[str]:
    """What each rank raised, or "ok"."""

    def save(rank: int) -> str:
        store = safe.Store(root, ranks=safe.Ranks(rank, count, job, timeout=30))
        try:
            with store.save(7) as folder:
                write(rank, folder)
        except Exception as error:
            return repr(error)
        return "ok" if store.load(contents) else "returned before the commit"

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(save, range(count)))


def contents(folder: Path) -> dict[str, str]:
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*.txt")}


def test_the_ranks_files_make_one_checkpoint(tmp_path: Path) -> None:
    def write(rank: int, folder: Path) -> None:
        if rank != 2:
            (folder / "shards").mkdir()
            (folder / f"shards/{rank}.txt").write_text(f"of {rank}")
            (folder / "config.txt").write_text("the same")

    assert save_together(tmp_path, 3, write) == ["ok"] * 3
    assert os.listdir(tmp_path) == ["000001-step-7"]
    expected = {"config.txt": "the same", "shards/0.txt": "of 0", "shards/1.txt": "of 1"}
    assert safe.Store(tmp_path).load(contents) == expected


def test_different_files_of_one_name_are_refused(tmp_path: Path) -> None:
    errors = save_together(tmp_path, 2, lambda rank, to: (to / "a.txt").write_text(str(rank)))
    assert "wrote different files named 'a.txt'" in errors[0]
    assert "rank 0 failed" in errors[1]
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("failing", [0, 1])
def test_one_ranks_failure_fails_them_all(tmp_path: Path, failing: int) -> None:
    def write(rank: int, folder: Path) -> None:
        (folder / f"{rank}.txt").write_text(str(1 / (rank - failing)))

    errors = save_together(tmp_path, 2, write)
    assert "ZeroDivisionError" in errors[failing]
    assert f"rank {failing} failed" in errors[1 - failing]
    assert os.listdir(tmp_path) == []


def test_two_jobs_at_one_step_do_not_mix(tmp_path: Path) -> None:
    def run(job: str) -> list[str]:
        return save_together(
            tmp_path, 2, lambda rank, to: (to / f"{rank}.txt").write_text(job), job
        )

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, "ab")) == [["ok", "ok"]] * 2
    saved = sorted("".join(contents(folder).values()) for folder in tmp_path.iterdir())
    assert saved == ["aa", "bb"]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_never_comes_is_named(tmp_path: Path, rank: int) -> None:
    store = safe.Store(tmp_path, ranks=safe.Ranks(rank, 2, "job", timeout=0.05))
    absent = pytest.raises(safe.CheckpointError, match=f"rank {1 - rank} did not start")
    with absent, store.save(1):
        pytest.fail("nothing may be written before the ranks have met")


@pytest.mark.parametrize(("local_rank", "synced"), [("0", ["large", "small"]), ("1", ["small"])])
def test_one_rank_of_each_node_syncs_every_file_of_a_shared_folder(
    tmp_path, monkeypatch, local_rank, synced
):
    class SecondOfTwo(Team):
        rank, count = 1, 2

        def agree(self, work, decide):
            return decide([work()])

    (tmp_path / "large").write_text("by rank 0")
    (tmp_path / "small").write_text("1")
    seen = []
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    monkeypatch.setattr(_seal, "sync", lambda path: seen.append(path.name))
    assert [entry.name for entry in _seal.seal_together(SecondOfTwo(), tmp_path)] == ["small"]
    assert sorted(seen) == synced


@pytest.mark.parametrize("variable", ["SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"])
def test_a_rank_of_an_earlier_attempt_joins_no_save(tmp_path, monkeypatch, variable):
    def save(ranks):
        with safe.Store(tmp_path, ranks=ranks).save(1) as folder:
            (folder / f"{ranks.rank}.txt").write_text("mine")

    left_over = safe.Ranks(1, 2, "job", timeout=0.5)
    monkeypatch.setenv(variable, "1")
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(save, ranks) for ranks in (left_over, safe.Ranks(0, 2, "job", 0.5))]
    assert "rank 0 did not start" in str(saves[0].exception())
    assert f"in the attempt with {variable}=1" in str(saves[1].exception())
    assert save_together(tmp_path, 2, lambda rank, to: (to / f"{rank}.txt").touch()) == ["ok"] * 2
    assert os.listdir(tmp_path) == ["000001-step-7"]
