"""The same loop, made sound: it saves only between steps, and checks what it loads."""

import hashlib
import io
import os
import signal
import sys
import time
from pathlib import Path

import safetensors.torch
import torch

out = Path(sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = torch.nn.Linear(64, 32).to(device)
optimizer = torch.optim.Adam(model.parameters())
step, is_preempted = 0, False


def replace(name: str, content: bytes) -> None:
    with open(out / "temp", "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(out / "temp", out / name)
    folder = os.open(out, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def save() -> None:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    torch.save({**state, "rng": torch.get_rng_state()}, buffer := io.BytesIO())
    replace("last.pt", hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())


def preempted(*_: object) -> None:
    global is_preempted
    is_preempted = True


try:
    stored = (out / "last.pt").read_bytes()
except FileNotFoundError:
    pass
else:
    if hashlib.sha256(stored[32:]).digest() != stored[:32]:
        sys.exit("last.pt is damaged")
    state = torch.load(io.BytesIO(stored[32:]))
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["rng"])
    step = state["step"]
signal.signal(signal.SIGTERM, preempted)

while step < 6:
    loss = (model(torch.randn(4, 64).to(device)) - 1).square().mean()
    loss.backward()
    with open(out / "train.log", "a") as log:
        print(f"{time.time():.3f} step {step}: loss {loss.item():.4f}", file=log)
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if step % 2 == 0 or is_preempted:
        save()
    if is_preempted:
        sys.exit(0)
replace("final.safetensors", safetensors.torch.save(model.state_dict()))
