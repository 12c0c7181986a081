"""A "robust save" for a full disk: four ways in turn, a circuit breaker, and five backups."""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch

State = dict[str, Any]
KEEP = 5
FAILURES_THAT_OPEN_THE_BREAKER = 3
SCRIPTED: Any = torch.jit.script(torch.nn.Linear(40, 32))


def state(version: int) -> State:
    """The losses grow, so a checkpoint needs more space than the one it replaces frees."""
    torch.manual_seed(version)
    model = torch.nn.Linear(40, 32).state_dict()
    momentum = {name: torch.randn_like(weight) for name, weight in model.items()}
    losses = torch.rand(100 * version)
    return {"step": version, "model": model, "optimizer": momentum, "losses": losses}


def through_a_backup(state: State, target: Path) -> None:
    backup = target.with_name(f"backup-{state['step']:06}.pt")
    torch.save(state, backup)
    shutil.copy(backup, target)


def with_protocol_2(state: State, target: Path) -> None:
    torch.save(state, target, pickle_protocol=2)


def without_the_optimizer(state: State, target: Path) -> None:
    torch.save({key: value for key, value in state.items() if key != "optimizer"}, target)


def as_torchscript(state: State, target: Path) -> None:
    SCRIPTED.load_state_dict(state["model"])
    torch.jit.save(SCRIPTED, target)


def try_each_way(state: State, target: Path) -> bool:
    for way in (through_a_backup, with_protocol_2, without_the_optimizer, as_torchscript):
        try:
            way(state, target)
        except (OSError, RuntimeError) as error:
            print(f"{way.__name__} failed: {error}", file=sys.stderr)
        else:
            return True
    return False


def save(state: State, dir: Path) -> None:
    failures = 0
    while not try_each_way(state, dir / "checkpoint.pt"):
        failures += 1
        if failures == FAILURES_THAT_OPEN_THE_BREAKER:
            raise RuntimeError("the circuit breaker is open")
    for backup in sorted(dir.glob("backup-*.pt"))[:-KEEP]:
        backup.unlink()


def load(dir: Path) -> Any:
    return torch.load(dir / "checkpoint.pt")
