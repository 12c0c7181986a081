"""FSDP2, saving what `get_state_dict` gives and the step, with `torch.distributed.checkpoint`"""

import itertools
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from witness import BATCH, ROWS, SAVE_EVERY, STEPS, Model

out = Path(sys.argv[1])
store = dist.HashStore()  # type: ignore[attr-defined]
dist.init_process_group("gloo", store=store, rank=0, world_size=1)
torch.manual_seed(0)
model = Model()
fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
optimizer, schedule = model.with_optimizer()


def current_state() -> dict[str, Any]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))


done = max((int(path.parent.name) for path in out.glob("*/.metadata")), default=0)
if done:
    load(state := current_state(), checkpoint_id=out / str(done))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
loader: Any = torch.utils.data.DataLoader(ROWS, BATCH, shuffle=True)  # type: ignore[arg-type]
batches = itertools.chain.from_iterable(itertools.repeat(loader))
for step, batch in zip(range(done + 1, STEPS + 1), batches):
    model(**batch)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
    if step % SAVE_EVERY == 0:
        save(current_state(), checkpoint_id=out / str(step))
dist.destroy_process_group()
