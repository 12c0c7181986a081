"""The manifest's format, and the command that checks a copy against it."""

from __future__ import annotations

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import pytest

from savecheck import safe

REPOSITORY = Path(__file__).parents[2]
SAMPLE = REPOSITORY / "safe/samples/safe-format-1/000001-step-120"
MANIFEST = "savecheck-manifest.json"
MIB = 1 << 20


@pytest.fixture
def copy(tmp_path: Path) -> Path:
    return Path(shutil.copytree(SAMPLE, tmp_path / "downloaded"))


def command(folder: Path) -> tuple[int, str]:
    ended = subprocess.run(
        [sys.executable, "-m", "savecheck.safe", "verify", str(folder)],
        env={**os.environ, "PYTHONPATH": str(REPOSITORY / "python")},
        capture_output=True,
        text=True,
    )
    return ended.returncode, ended.stdout + ended.stderr


def saved(root: Path, data: bytes) -> Path:
    with safe.Store(root).save(1) as folder:
        (folder / "data").write_bytes(data)
    return root / "000001-step-1"


def rename_first_entry(folder: Path, name: str) -> None:
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["files"][0]["name"] = name
    (folder / MANIFEST).write_text(json.dumps(manifest))


def replace_with_pipe(file: Path) -> None:
    file.unlink()
    os.mkfifo(file)


def test_format_1_is_still_read_and_written(tmp_path: Path) -> None:
    assert command(SAMPLE) == command(SAMPLE.parent) == (0, f"{SAMPLE}: intact\n")
    with safe.Store(tmp_path).save(120) as folder:
        shutil.copytree(SAMPLE, folder, ignore=lambda *_: [MANIFEST], dirs_exist_ok=True)
    assert (tmp_path / SAMPLE.name / MANIFEST).read_bytes() == (SAMPLE / MANIFEST).read_bytes()


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, 33 * MIB + 5])
def test_the_checksum_is_as_documented(tmp_path: Path, size: int) -> None:
    data = random.Random(size).randbytes(size)
    crcs = (zlib.crc32(data[start : start + MIB]) for start in range(MIB, size, MIB))
    expected = hashlib.sha256(data[:MIB] + b"".join(crc.to_bytes(4, "little") for crc in crcs))
    [entry] = json.loads((saved(tmp_path, data) / MANIFEST).read_text())["files"]
    assert entry == {"name": "data", "size": size, "checksum": expected.hexdigest()}


def test_a_swapped_file_is_noticed_though_it_ends_in_its_own_crc(tmp_path: Path) -> None:
    old, new = (text + zlib.crc32(text).to_bytes(4, "little") for text in (b"old", b"new"))
    assert zlib.crc32(old) == zlib.crc32(new)
    folder = saved(tmp_path, new)
    (folder / "data").write_bytes(old)
    assert [damage.kind for damage in safe.verify(folder)] == ["changed"]


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda file: os.truncate(file, 5), "short (5 bytes, not 20)"),
        (lambda file: os.truncate(file, 21), "long (21 bytes, not 20)"),
        (lambda file: file.write_bytes(bytes(20)), "changed (its checksum differs)"),
        (Path.unlink, "missing"),
        (replace_with_pipe, "unreadable (it is not a regular file)"),
    ],
)
def test_the_command_names_the_file_and_the_damage(
    copy: Path, damage: Callable[[Path], object], line: str
) -> None:
    damage(copy / "model.bin")
    assert command(copy) == (1, f"{copy}: damaged\n  model.bin: {line}\n")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"format": 1, "fil', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no format number"),
        ('{"format": 2}', "it has format 2, and this savecheck reads format 1"),
        ('{"format": 1, "files": []}', "lists no file"),
        ('{"format": 1, "files": [{"name": "model.bin"}]}', "lacks its name, size or checksum"),
    ],
    ids=["cut", "deep", "foreign", "newer", "empty", "incomplete"],
)
def test_a_bad_manifest_gets_its_reason(copy: Path, text: str, reason: str) -> None:
    (copy / MANIFEST).write_text(text)
    [damage] = safe.verify(copy)
    assert (damage.name, damage.kind) == (MANIFEST, "unreadable")
    assert reason in damage.detail


@pytest.mark.parametrize("name", ["../model.bin", "{outside}/model.bin", "link/model.bin", "\0"])
def test_a_name_never_leads_outside(copy: Path, name: str) -> None:
    shutil.copy(copy / "model.bin", copy.parent)
    (copy / "link").symlink_to(copy.parent)
    rename_first_entry(copy, name.format(outside=copy.parent))
    [damage] = safe.verify(copy)
    assert "side the checkpoint" in damage.detail


def test_a_name_stays_text_in_the_terminal(copy: Path) -> None:
    rename_first_entry(copy, "\x1b[2J\n")
    assert command(copy) == (1, f"{copy}: damaged\n  '\\x1b[2J\\n': missing\n")


def test_the_command_never_passes_what_it_did_not_check(tmp_path: Path) -> None:
    assert command(tmp_path) == (2, f"{tmp_path}: not checked, since it has no manifest\n")
    assert [damage.kind for damage in safe.verify(tmp_path)] == ["missing"]
    status, output = command(tmp_path / "absent")
    assert status == 2
    assert "absent is not a folder" in output


def test_the_command_checks_each_checkpoint_of_a_trainers_run(tmp_path: Path) -> None:
    shutil.copytree(SAMPLE, tmp_path / "checkpoint-2")
    assert command(tmp_path) == (0, f"{tmp_path}/checkpoint-2: intact\n")
    shutil.copytree(SAMPLE, tmp_path / "checkpoint-1", ignore=lambda *_: [MANIFEST])
    assert command(tmp_path)[0] == command(tmp_path / "checkpoint-1")[0] == 2
    (tmp_path / "checkpoint-2/model.bin").unlink()
    assert command(tmp_path)[0] == 1


def test_in_a_store_a_missing_manifest_is_damage(tmp_path: Path) -> None:
    (saved(tmp_path, b"data") / MANIFEST).unlink()
    assert command(tmp_path)[0] == command(tmp_path / "000001-step-1")[0] == 1
