"""A plain PyTorch loop that also saves when it is preempted: job_plain_loop.py DIR"""

import signal
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

out = Path(sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = torch.nn.Linear(64, 32).to(device)
optimizer = torch.optim.Adam(model.parameters())
step = 0


def save() -> None:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    torch.save({**state, "rng": torch.get_rng_state()}, out / "last.pt")


def preempted(*_: object) -> None:
    save()
    sys.exit(0)


if (out / "last.pt").exists():
    state = torch.load(out / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["rng"])
    step = state["step"]
signal.signal(signal.SIGTERM, preempted)

while step < 6:
    loss = (model(torch.randn(4, 64).to(device)) - 1).square().mean()
    loss.backward()
    with open(out / "train.log", "a") as log:
        print(f"step {step}: loss {loss.item():.4f}", file=log)
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if step % 2 == 0:
        save()
save_file(model.state_dict(), out / "final.safetensors")
