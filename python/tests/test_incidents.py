"""Each incident is reached with the real libraries, and its fix holds under the same faults."""

import importlib
import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from judging import INCIDENTS, Judged, changes, extract, judge


def incident(name: str, out: Path, *flags: object) -> Judged:
    return judge(out, INCIDENTS / f"{name}.toml", *flags)


def fix(name: str, out: Path, *flags: object) -> Judged:
    return incident(name, out, "--workload", INCIDENTS / f"{name}_fixed.py", *flags)


@pytest.fixture
def chunkers(monkeypatch: pytest.MonkeyPatch) -> tuple[Any, Any]:
    """The two chunk workloads as modules, to run on a real folder."""
    monkeypatch.syspath_prepend(INCIDENTS)
    return importlib.import_module("chunks"), importlib.import_module("chunks_fixed")


def joined_size(folder: Path) -> int:
    return sum(chunk.stat().st_size for chunk in folder.glob("model.pt.*"))


def test_a_partial_download_has_no_central_directory(tmp_path: Path) -> None:
    judged = incident("download", tmp_path)
    assert judged.broken == {"honest", "atomic"}
    assert "failed finding central directory" in judged.messages("kill", "load")
    assert judged.finding(guarantee="honest", fault="enospc")["load"] == "refused"


def test_a_download_that_is_verified_and_then_renamed_holds(tmp_path: Path) -> None:
    judged = fix("download", tmp_path)
    assert judged.passed
    assert "published checksum" in judged.messages("short-write", "save")


def test_changed_chunks_are_joined_unnoticed(tmp_path: Path) -> None:
    judged = incident("chunks", tmp_path)
    assert judged.broken == {"verified"}
    assert judged.outcomes("truncate") == {("ok", "refused")}
    assert {("ok", "refused"), ("ok", "wrong")} <= judged.outcomes("corrupt")


def test_a_stale_chunk_makes_the_model_larger_without_any_fault(
    tmp_path: Path, chunkers: tuple[Any, Any]
) -> None:
    chunks, _ = chunkers
    judged = incident("chunks", tmp_path, "--history=2", "--max-trials=1")
    finding = judged.finding(guarantee="honest", fault="control")
    assert finding["load"] == "refused"
    saved = sum(map(len, chunks.split(chunks.state(3)).values()))
    assert joined_size(extract(finding, tmp_path / "left")) > saved


@pytest.mark.parametrize("history", [1, 2])
def test_chunks_with_a_manifest_hold(tmp_path: Path, history: int) -> None:
    judged = fix("chunks", tmp_path, "--history", history)
    assert judged.passed
    assert "DamagedChunk" in judged.messages("corrupt", "load")


@pytest.mark.parametrize("harm", ["repeated", "converted", "missing"])
def test_a_harmed_chunk_will_not_load_and_the_manifest_names_it(
    tmp_path: Path, chunkers: tuple[Any, Any], harm: str
) -> None:
    chunks, fixed = chunkers
    fixed.save(chunks.state(1), tmp_path)
    chunk, size = tmp_path / "model.pt.001", joined_size(tmp_path)
    data = chunk.read_bytes()
    chunk.unlink()
    if harm != "missing":
        chunk.write_bytes(data * 2 if harm == "repeated" else data.replace(b"\n", b"\r\n"))
        assert joined_size(tmp_path) > size
    with pytest.raises(RuntimeError, match="PytorchStreamReader"):
        chunks.load(tmp_path)
    with pytest.raises(fixed.DamagedChunk, match=chunk.name):
        fixed.load(tmp_path)


def test_another_release_is_told_apart_from_damage(
    tmp_path: Path, chunkers: tuple[Any, Any]
) -> None:
    chunks, fixed = chunkers
    folder = Path(shutil.copytree(INCIDENTS / "saved-with-numpy-1.26", tmp_path / "copy"))
    assert "numpy 1.26" in json.loads((folder / "manifest.json").read_text())["releases"]
    with pytest.raises(Exception, match="Weights only load failed"):
        chunks.load(folder)
    with pytest.raises(fixed.OtherRelease, match=r"intact, but were saved with .* numpy 1\.26"):
        fixed.load(folder)
    (folder / "model.pt.000").write_bytes(b"")
    with pytest.raises(fixed.DamagedChunk):
        fixed.load(folder)


@pytest.mark.slow
def test_from_pretrained_without_a_barrier_misses_the_save(tmp_path: Path) -> None:
    finding = incident("no_barrier", tmp_path, "--max-trials=4").finding(guarantee="honest")
    assert (finding["cause"], finding["save"]) == ("no-barrier", "ok")


def test_from_pretrained_after_a_barrier_holds(tmp_path: Path) -> None:
    judged = fix("no_barrier", tmp_path, "--max-trials=4")
    assert judged.passed
    assert judged.outcomes("concurrent") == {("ok", "new")}


@pytest.mark.slow
def test_all_ranks_saving_to_one_path_give_a_storage_of_the_wrong_size(tmp_path: Path) -> None:
    judged = incident("all_ranks", tmp_path)
    assert judged.finding(guarantee="honest")["cause"] == "shared-file"
    assert "storage has wrong byte size" in judged.messages("concurrent", "load")


def test_only_rank_zero_saving_holds(tmp_path: Path) -> None:
    judged = fix("all_ranks", tmp_path)
    assert judged.passed
    assert judged.outcomes("concurrent") == {("ok", "new")}


def test_the_robust_save_destroys_its_target_or_drops_the_optimizer(tmp_path: Path) -> None:
    judged = incident("robust_save", tmp_path)
    destroyed = judged.finding(guarantee="atomic", cause="overwritten-in-place")
    assert (destroyed["save"], destroyed["load"]) == ("failed", "refused")
    dropped = judged.finding(guarantee="honest")
    assert (dropped["save"], dropped["load"]) == ("ok", "wrong")
    assert changes(dropped) == {
        "state['optimizer']['bias']": "missing",
        "state['optimizer']['weight']": "missing",
    }


def test_the_safe_saver_on_the_same_full_disk_holds(tmp_path: Path) -> None:
    judged = fix("robust_save", tmp_path)
    assert judged.passed
    assert judged.outcomes("enospc") == {("failed", "old")}
