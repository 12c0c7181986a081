"""Jobs and savers whose tensors are on a CUDA GPU. Without one, all of these are skipped."""

import pytest
import torch
from habits import EVERYTHING, drops, passes

from savecheck import safe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize("habits", [f"{EVERYTHING} noise", "fused scales workers", "compiles"])
def test_a_job_that_restores_everything_passes_and_is_forked(tmp_path, habits):
    judged = passes(tmp_path, f"cuda {habits}", trials=8, jobs=4)
    assert judged.report["guarantees"]["detectable"] == "held"
    assert judged.report["job"]["state"]["unseen"] == []
    assert "fresh process" not in judged.text


@pytest.mark.parametrize(
    ("habits", "part", "says"),
    [
        ("drops-cuda", "random", "of CUDA"),
        ("drops-cuda noise", "random", "of CUDA"),
        ("fused drops-optimizer", "optimizer", "is missing"),
        ("scales drops-scaler", "optimizer", "the scaler's"),
        ("drops-buffers", "buffers", "running_mean"),
        ("drops-data", "data", "the input of"),
    ],
)
def test_each_part_is_found_alone(tmp_path, habits, part, says):
    finding = drops(tmp_path, f"cuda {habits}")
    assert finding["parts"] == [part], finding["load_message"]
    assert says in finding["load_message"]


def test_the_generator_of_the_cpu_may_differ_if_dropout_runs_on_the_gpu(tmp_path):
    passes(tmp_path, "cuda drops-torch")


def test_nccl_works_without_the_network(tmp_path):
    passes(tmp_path, "cuda ddp nccl", launcher=["-m", "torch.distributed.run", "--standalone"])


def test_no_more_runs_start_at_once_than_the_gpu_has_room_for(tmp_path):
    judged = passes(tmp_path, "cuda fills-the-gpu", trials=6, jobs=8)
    assert "has room for 1 run" in judged.text


def test_a_background_save_holds_the_values_of_its_call_while_the_gpu_goes_on(tmp_path):
    store, weight = safe.Store(tmp_path), torch.zeros(4096, 4097, device="cuda")
    were_locked = []

    def write(copy, folder):
        were_locked.append(copy.is_pinned())
        torch.save(copy, folder / "weight.pt")

    for step in (1, 2, 3):
        torch.cuda._sleep(200_000_000)  # So that the fill is still queued at the call.
        weight.fill_(step)
        store.save_in_background(step, weight, write)
        weight.fill_(-1)
        assert store.load(lambda it: torch.load(it / "weight.pt")).unique().tolist() == [step]
    assert were_locked == [True] * 3
