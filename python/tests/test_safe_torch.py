"""Snapshots of tensors for a background save."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from savecheck import safe
from savecheck.safe import _snapshot

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])
def test_snapshots_keep_values_and_ties_and_reuse_their_buffers(
    tmp_path: Path, device: str
) -> None:
    layer = torch.nn.Linear(3, 2, dtype=torch.bfloat16, device=device)
    model = torch.nn.Sequential(layer, layer)
    store = safe.Store(tmp_path)
    addresses = []

    def write(copy: dict[str, Any], folder: Path) -> None:
        addresses.append(copy["model"]["0.weight"].data_ptr())
        torch.save(copy, folder / "state.pt")

    for step in (1, 2):
        torch.nn.init.constant_(layer.weight, step)
        extras = (layer.bias, layer.weight.detach().T, torch.eye(2).to_sparse())
        store.save_in_background(step, {"model": model.state_dict(), "extras": extras}, write)
        torch.nn.init.zeros_(layer.weight)
        loaded = store.load(lambda folder: torch.load(folder / "state.pt"))

        weight, (bias, transposed, sparse) = loaded["model"]["0.weight"], loaded["extras"]
        assert (weight.device.type, weight.dtype) == ("cpu", torch.bfloat16)
        assert weight.tolist() == transposed.T.tolist() == [[step] * 3] * 2
        assert weight.data_ptr() == loaded["model"]["1.weight"].data_ptr()
        assert isinstance(bias, torch.nn.Parameter)
        assert sparse.to_dense().equal(torch.eye(2))
    assert addresses[0] == addresses[1] != layer.weight.data_ptr()


def write_state(copy: object, folder: Path) -> None:
    torch.save(copy, folder / "state.pt")


def test_a_save_in_inference_mode_does_not_spoil_the_next(tmp_path: Path) -> None:
    store = safe.Store(tmp_path)
    with torch.inference_mode():
        made_there = torch.ones(2)
        store.save_in_background(1, [made_there, torch.nn.Parameter(torch.ones(2))], write_state)
    store.save_in_background(2, [made_there, torch.zeros(2)], write_state)
    loaded = store.load(lambda folder: torch.load(folder / "state.pt"))
    assert [tensor.tolist() for tensor in loaded] == [[1, 1], [0, 0]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])
def test_a_dtensors_shard_goes_to_a_reused_host_buffer(tmp_path: Path, device: str) -> None:
    backend = "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh(device, (1,))
        weight = torch.nn.Parameter(distribute_tensor(torch.ones(4, 2), mesh, [Shard(0)]))
        store, shards = safe.Store(tmp_path), []

        def write(copy: dict[str, Any], folder: Path) -> None:
            assert (copy["weight"].placements, copy["weight"].shape) == ((Shard(0),), (4, 2))
            shards.append(copy["weight"].to_local())
            dcp.save(copy, checkpoint_id=folder)

        for step in (1, 2):
            store.save_in_background(step, {"weight": weight}, write)
            weight.detach().add_(1)
        loaded = {"weight": torch.zeros(4, 2)}
        store.load(lambda folder: dcp.load(loaded, checkpoint_id=folder))
        assert loaded["weight"].unique().tolist() == [2]
        assert shards[0].device.type == "cpu"
        assert shards[0].data_ptr() == shards[1].data_ptr() != weight.to_local().data_ptr()
    finally:
        dist.destroy_process_group()


def test_a_gpu_tensor_locks_only_its_own_size_until_its_buffer_is_dropped(monkeypatch):
    locked = {}
    runtime = SimpleNamespace(
        cudaHostRegister=lambda address, size, _: locked.update({address: size}),
        cudaHostUnregister=locked.pop,
    )
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(torch.cuda, "check_error", lambda _: None)
    real = torch.empty(3, 100_000)
    sizes = {name: getattr(real, name) for name in ("numel", "element_size", "shape", "dtype")}
    buffer = _snapshot._host_buffer(torch, SimpleNamespace(is_cuda=True, **sizes))
    assert locked == {buffer.data_ptr(): 1_200_000}
    assert buffer.copy_(real.fill_(2)).equal(real)
    del buffer
    assert not locked
