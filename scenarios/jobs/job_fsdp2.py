"""FSDP2 with `torch.distributed.checkpoint`, on gloo. Each rank runs: job_fsdp2.py DIR"""

import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

out = Path(sys.argv[1])
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Linear(64, 32)
fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters())


def current_state() -> dict[str, Any]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))


done = max((int(path.name.removeprefix("step-")) for path in out.glob("step-*")), default=0)
state = current_state()
if done:
    load(state, checkpoint_id=out / f"step-{done}")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )

for step in range(done + 1, 7):
    torch.manual_seed(step * 100 + dist.get_rank())
    (model(torch.randn(4, 64)) - 1).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 2 == 0:
        save(current_state(), checkpoint_id=out / f"step-{step}")

weights = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
if dist.get_rank() == 0:
    save_file(weights, out / "final.safetensors")
    os.sync()  # No checkpoint adapter covers a file that the script writes itself.
dist.destroy_process_group()
