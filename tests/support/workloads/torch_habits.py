"""A torch job that restores everything, but for what its habits change: FOLDER HABIT...

A habit `drops-X` leaves X as a fresh start has it.
"""

import copy
import os
import random
import signal
import sys

import numpy
import torch
import torch.distributed as dist
from torch import nn

out, has = sys.argv[1], set(sys.argv[2:]).__contains__
STEPS, BATCHES = 6, 2 if has("accumulates") else 1
rank = int(os.environ.get("RANK", 0))
path, device = f"{out}/last.pt", "cuda" if has("cuda") else "cpu"
if has("fills-the-gpu"):
    ballast = torch.empty(torch.cuda.mem_get_info()[1] * 2 // 5, dtype=torch.uint8, device=device)
if not has("unseeded"):
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8 * BATCHES

    def __getitem__(self, index):
        return torch.arange(8.0).mul(index + 1).sin()


def network():
    layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 8)
    return nn.Sequential(*layers).to(device)


model, critic = network(), nn.Linear(8, 1).to(device)
adam = torch.optim.Adam(model.parameters(), lr=0.01, fused=has("fused") or None)
kept = {"weights": model, "optimizer": adam}
kept["schedule"] = torch.optim.lr_scheduler.StepLR(kept["optimizer"], 3, 0.5)
scaler = kept["scaler"] = torch.amp.GradScaler(device, enabled=has("scales"), growth_interval=3)
if has("two-optimizers"):
    kept["critic"] = critic
    kept["critics-optimizer"] = torch.optim.SGD(critic.parameters(), lr=0.1, momentum=0.9)
if has("averages"):
    kept["average"] = copy.deepcopy(model)
shadow = [weight.detach().clone() for weight in model.parameters()] if has("shadows") else []
evaluated = network() if has("evaluates") else None
forward = torch.compile(model, backend="aot_eager") if has("compiles") else model
if has("ddp"):
    dist.init_process_group("nccl" if has("nccl") else "gloo")
    forward = nn.parallel.DistributedDataParallel(model)
if has("tries-the-model"):
    model.eval()(torch.randn(2, 8).to(device))
    model.train()

step, penalty = 0, 1.0
if os.path.exists(path):
    saved = torch.load(path, weights_only=False)
    saved = saved[rank] if has("ddp") else saved
    step = saved["step"] - has("repeats-a-step")
    if has("drops-buffers"):
        saved["weights"].update(model.named_buffers())
    if has("drops-a-layer"):
        saved["weights"]["3.bias"] = model[3].bias
    for name, part in kept.items():
        if not has(f"drops-{name}") and saved[name]:
            part.load_state_dict(saved[name])
    shadow = shadow if has("drops-shadow") else saved["shadow"]
    penalty = penalty if has("drops-penalty") else saved["penalty"]
    setters = (random.setstate, numpy.random.set_state, torch.set_rng_state)
    for name, restore in zip(("python", "numpy", "torch"), setters):
        if not has(f"drops-{name}"):
            restore(saved[name])
    if has("cuda") and not has("drops-cuda"):
        torch.cuda.set_rng_state(saved["cuda"])
first, stops = step, []
if has("saves-when-told"):
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))


def batches():
    done = 0 if has("drops-data") else first * BATCHES
    while True:
        epoch, skipped = divmod(done, 4 * BATCHES)
        order = torch.Generator().manual_seed(epoch + rank)
        workers = int(has("workers"))
        loader = torch.utils.data.DataLoader(Rows(), 2, True, generator=order, num_workers=workers)
        for batch in list(loader)[skipped:]:
            done += 1
            yield batch.to(device) + numpy.random.rand() * has("augments")


def loss_of(batch):
    output = forward(batch)
    if has("draws-in-the-loss"):
        output = output * random.random()
    if has("two-optimizers"):
        kept["critics-optimizer"].zero_grad()
        critic(output.detach()).square().mean().backward()
        kept["critics-optimizer"].step()
        output = output + critic(output)
    return (output - batch).square().mean() * penalty


if has("compiles-the-loss"):
    loss_of = torch.compile(loss_of, backend="aot_eager")
source = batches()
while step < STEPS:
    for _ in range(BATCHES):
        scaler.scale(loss_of(next(source))).backward()
    if has("noise"):
        model[0].weight.grad *= 1 + 1e-4 * random.SystemRandom().random()
    scaler.step(kept["optimizer"])
    scaler.update()
    kept["optimizer"].zero_grad()
    kept["schedule"].step()
    step, penalty = step + 1, penalty * 0.8
    with torch.no_grad():
        average = list(kept["average"].parameters()) if has("averages") else shadow
        for own, weight in zip(average, model.parameters()):
            own.lerp_(weight, 0.3)
        if evaluated and step % 3 == 0:
            evaluated.load_state_dict(model.state_dict())
            evaluated.eval()(torch.ones(2, 8).to(device))
    if step % 2 == 0 or stops:
        state = {name: part.state_dict() for name, part in kept.items()}
        state.update(step=step, penalty=penalty, shadow=shadow, torch=torch.get_rng_state())
        state.update(python=random.getstate(), numpy=numpy.random.get_state())
        state.update(cuda=torch.cuda.get_rng_state() if has("cuda") else None)
        if has("ddp"):
            # Rank 0 stores every rank's state in one file.
            states = [None] * dist.get_world_size()
            dist.all_gather_object(states, state)
        if not rank:
            torch.save(states if has("ddp") else state, f"{out}/temp")
            os.replace(f"{out}/temp", path)
    if stops:
        sys.exit()
if not rank:
    torch.save(model.state_dict(), f"{out}/temp")
    os.replace(f"{out}/temp", f"{out}/final.pt")
