"""Runs a ready job so that its restart drops one part: dropping.py JOB PART NOISE ARGUMENTS..."""

import random
import runpy
import sys

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

_, job, part, noise, *arguments = sys.argv


def nothing(*_, **__):
    pass


def add_noise(optimizer, *_):
    weight = optimizer.param_groups[0]["params"][0]
    if weight not in noisy:
        noisy.add(weight)
        weight.register_hook(lambda it: it * (1 + 1e-4 * random.SystemRandom().random()))
    if weight.grad is not None:
        weight.grad += 1e-7 * random.SystemRandom().random()


noisy = set()
if noise == "noise":
    register_optimizer_step_pre_hook(add_noise)
if part == "optimizer":
    load = torch.optim.Optimizer.load_state_dict
    torch.optim.Optimizer.load_state_dict = lambda it, state_dict: load(
        it, {**state_dict, "state": {}}
    )
elif part == "learning-rate":
    torch.optim.lr_scheduler.LambdaLR.load_state_dict = nothing
elif job.endswith("trainer.py"):
    import transformers

    if part == "data":
        transformers.Trainer.get_resumed_dataloader = lambda _, loader, skipped: loader
    elif part != "nothing":
        method = {"weights": "_load_from_checkpoint", "random": "_load_rng_state"}[part]
        setattr(transformers.Trainer, method, nothing)
elif job.endswith("lightning.py"):
    import lightning.pytorch

    if part == "weights":
        lightning.pytorch.strategies.Strategy.load_model_state_dict = nothing
    elif part == "data":
        # It does not keep its place within an epoch.
        keeper = lightning.pytorch.callbacks.ModelCheckpoint
        make = keeper.__init__
        keeper.__init__ = lambda *it, **more: make(*it, **more, every_n_train_steps=3)
elif part == "weights":
    import torch.distributed.checkpoint.state_dict_loader as loader

    whole = loader.load
    loader.load = lambda state, **more: whole({"optimizer": state["optimizer"]}, **more)
elif part == "random":
    # Only the first seed counts, so the batches come from a generator that is not saved.
    seed = torch.manual_seed
    torch.manual_seed = lambda number: number or seed(0)

sys.argv = [job, *arguments]
runpy.run_path(job, run_name="__main__")
