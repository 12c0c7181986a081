"""`savecheck inspect`, and results by value, on the files that real libraries write."""

import json
import os
import shutil
import sys

import numpy
import pytest
import torch
from judging import COMMAND, ROOT, call
from safetensors.torch import save_file

from savecheck import safe
from savecheck.safe import dcp as safe_dcp

SAMPLES = ROOT / "safe/samples"


def inspect(path, status):
    ran = call(COMMAND, "inspect", "--json", path)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return json.loads(ran.stdout)


def damaged(path):
    checkpoints = inspect(path, 1)["checkpoints"]
    return {os.path.relpath(it["file"], path) for each in checkpoints for it in each["damage"]}


def spoilt(file):
    """Leaves the file cut in several ways, and then missing, and at last as it was."""
    whole = file.read_bytes()
    for length in {0, 1, len(whole) // 2, len(whole.rstrip()) - 1}:
        file.write_bytes(whole[:length])
        yield "cut"
    file.unlink()
    yield "missing"
    file.write_bytes(whole)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    ran = call(sys.executable, ROOT / "scenarios/jobs/job_trainer.py", "--output_dir", out)
    assert ran.returncode == 0, ran.stderr
    return out


def test_each_cut_or_missing_file_of_a_trainer_checkpoint_is_named(run):
    assert inspect(run, 0)["newest"] == str(run / "checkpoint-8")
    for file in sorted((run / "checkpoint-8").iterdir()):
        for _ in spoilt(file):
            assert damaged(run) == {f"checkpoint-8/{file.name}"}
            assert inspect(run, 1)["newest"] == str(run / "checkpoint-6")


def test_a_folder_that_a_kill_left_empty_is_passed_over_and_nothing_is_written(run, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "checkpoint-10").mkdir()
    (tmp_path / "tmp-checkpoint-12").mkdir()
    (tmp_path / "latest").symlink_to("checkpoint-8")
    os.mkfifo(tmp_path / "pipe.pt")
    before = {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}
    text = call(COMMAND, "inspect", tmp_path).stdout
    assert "checkpoint-10: DAMAGED" in text and f"Resume from {tmp_path}/checkpoint-8" in text
    assert "there are none in: safetensors, JSON" in text
    assert damaged(tmp_path) == {"checkpoint-10"}
    assert before == {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_a_sharded_model_needs_its_index_and_every_shard(tmp_path):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(vocab_size=160, n_positions=8, n_embd=8, n_head=1, n_layer=1))
    model.save_pretrained(tmp_path, max_shard_size="3KB")
    inspect(tmp_path, 0)
    for file in sorted(tmp_path.glob("model*")):
        for _ in spoilt(file):
            assert damaged(tmp_path) == {file.name}


def test_dcp_needs_its_metadata_and_all_that_it_lists(tmp_path):
    import torch.distributed.checkpoint as dcp

    for step in (9, 10):
        state = {"weight": torch.ones(99), "step": step}
        dcp.save(state, checkpoint_id=tmp_path / f"step-{step}", no_dist=True)
    assert inspect(tmp_path, 0)["newest"] == str(tmp_path / "step-10")
    for file in sorted((tmp_path / "step-10").iterdir()):
        for _ in spoilt(file):
            assert damaged(tmp_path) == {f"step-10/{file.name}"}


def test_files_are_ordered_by_the_step_inside_them_and_a_flipped_bit_shows(tmp_path):
    for name, step in [("last.ckpt", 12), ("best.ckpt", 3), ("epoch=2-step=9.ckpt", 9)]:
        torch.save({"global_step": step, "state_dict": {"w": torch.ones(999)}}, tmp_path / name)
    (tmp_path / "last.ckpt.tmp").write_bytes(b"PK\3\4")
    assert inspect(tmp_path, 0)["newest"] == str(tmp_path / "last.ckpt")
    content = bytearray((tmp_path / "last.ckpt").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "last.ckpt").write_bytes(content)
    assert inspect(tmp_path, 1)["newest"] == str(tmp_path / "epoch=2-step=9.ckpt")


def unusual_tensors(value):
    ones = torch.full((2, 3), value)
    return {
        "half": ones.bfloat16(),
        "float8": ones.to(torch.float8_e4m3fn),
        "view": torch.cat([torch.zeros(2, 3), ones])[2:].t(),
        "expanded": ones[:1, :1].expand(10**6, 10**6),
        "sparse": ones.to_sparse(),
        "quantised": torch.quantize_per_tensor(torch.full((3,), value), value, 0, torch.qint8),
        "complex": ones * 1j,
        "parameter": torch.nn.Parameter(ones),
    }


def test_no_whole_file_is_called_damaged(tmp_path):
    odd = {**unusual_tensors(1.0), "model": torch.nn.Linear(2, 2), "array": numpy.ones(3), 1: {2}}
    for protocol in (2, 5):
        torch.save(odd, tmp_path / f"odd{protocol}.pt", pickle_protocol=protocol)
    torch.save(odd["model"], tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    torch.jit.save(torch.jit.trace(odd["model"], torch.ones(2)), tmp_path / "traced.pt")
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(odd, tmp_path / "quick.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    save_file({}, tmp_path / "none.safetensors", metadata={"a": "b"})
    numpy.save(tmp_path / "records.npy", numpy.zeros(3, [("a", "<i4", (2,)), ("b", "U3")]))
    numpy.savez_compressed(tmp_path / "both.npz", a=numpy.eye(3).T, b=numpy.datetime64("2020"))
    (tmp_path / "rows.json").write_text('{"loss": NaN}\n{"loss": Infinity}\n')
    found = inspect(tmp_path, 0)
    assert {each["status"] for each in found["checkpoints"]} == {"whole"}
    assert "torch files that were saved without them" in found["limits"][0]


def test_nothing_to_check_is_no_pass(tmp_path):
    inspect(tmp_path, 2)
    (tmp_path / "model.pt").write_text("a format of the program's own")
    numpy.save(tmp_path / "objects.npy", numpy.array([{}]))
    inspect(tmp_path, 2)
    assert "cannot read" in call(COMMAND, "inspect", tmp_path / "absent").stderr


@pytest.mark.parametrize("kind", ["store", "bucket", "dcp", "lightning", "trainer"])
def test_it_agrees_with_verify_wherever_there_is_a_manifest(tmp_path, kind, monkeypatch, capsys):
    from savecheck.safe.__main__ import main

    root = tmp_path / "run"
    if kind == "store":
        with safe.Store(root).save(3) as folder:
            (folder / "model.safetensors").write_text("whatever the writer left")
    elif kind == "bucket":
        shutil.copytree(SAMPLES / "bucket-format-1", root)
    elif kind == "dcp":
        safe_dcp.save({"weight": torch.ones(9)}, checkpoint_id=root, no_dist=True)
    elif kind == "lightning":
        root.mkdir()
        shutil.copy(SAMPLES / "adapters-format-1/lightning.ckpt", root)
    else:
        sealed = SAMPLES / "adapters-format-1/trainer/.savecheck-replaced-checkpoint-2"
        shutil.copytree(sealed, root / "checkpoint-2")
    monkeypatch.setattr(sys, "argv", ["safe", "verify", str(root)])
    assert main() == 0
    inspect(root, 0)
    for file in sorted(filter(os.path.isfile, root.rglob("*"))):
        for _ in spoilt(file):
            # Without a manifest, `verify` has no answer.
            if (status := main()) != 2:
                inspect(root, status)


def test_a_result_differs_in_any_kind_of_tensor(tmp_path):
    """The job copies a prepared file, and its restart another."""
    script = 'cd {dir}; for n in 1 2 3; do cat at$n || { echo > t; mv t at$n; }; done; cp "$1" t'
    job = ["sh", "-ec", f"{script}; mv t final", "job"]

    def status(own):
        torch.save({**unusual_tensors(1.0), "time": 0}, tmp_path / "right")
        torch.save(own, tmp_path / "own")
        resume = f"sh -ec '{job[2]}' job {tmp_path}/own"
        flags = ["--result=final", "--faults=kill", "--max-trials=1", "--resume", resume]
        ran = call(COMMAND, "job", *flags, "--out", tmp_path, "--", *job, tmp_path / "right")
        return ran.returncode, ran.stdout

    same = dict(reversed(unusual_tensors(1.0).items()))
    code, text = status({"time": 5, **same, "view": same["view"].contiguous()})
    assert code == 0 and "`time` is 5 in place of 0" in text
    for name, other in unusual_tensors(2.0).items():
        assert status({**same, "time": 0, name: other})[0] == 1, name
