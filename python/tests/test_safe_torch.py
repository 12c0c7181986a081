"""Snapshots of tensors for a background save."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest
import torch

from savecheck import safe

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
