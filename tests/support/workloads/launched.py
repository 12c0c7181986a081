"""A job that is sound on one machine, but for what its habits change: launched.py HABIT..."""

import argparse
import json
import os
import random
import signal
import subprocess
from multiprocessing.connection import Client, Listener
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("habits", nargs="*")
parser.add_argument("--resume-from", metavar="FILE", help="a checkpoint to go on from")
options = parser.parse_args()
has = set(options.habits).__contains__
out = Path.cwd() if has("writes-here") else Path(os.environ["SAVECHECK_DIR"])
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ROWS = 4


def meet():
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    while rank:
        try:
            return Client(address)
        except ConnectionError:
            pass
    return Listener(address).accept()


peer = meet() if ranks > 1 else None


def of_all(value=None):
    if not peer:
        return [value]
    peer.send(value)
    return [value, peer.recv()][:: -1 if rank else 1]


def write(name, value):
    with open(out / name, "w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())


def publish(staged, name):
    os.replace(out / staged, out / name)
    os.fsync(os.open(out, os.O_RDONLY))


def store(name, value):
    write("staged", value)
    publish("staged", name)


def load():
    if has("by-a-flag"):
        return options.resume_from and json.loads(Path(options.resume_from).read_text())
    is_requeued = "SLURM_RESTART_COUNT" in os.environ
    if (out / "last").exists() and (is_requeued or not has("asks-slurm")):
        return json.loads((out / "last").read_text())
    return None if is_requeued and has("forgets-the-start") else {"rows": [7] * ROWS}


def save(state):
    if has("by-a-flag"):
        store(f"at-{step}.pt", state)
    elif has("stages-on-each-rank"):
        write(f"staged.{rank}", state)
        of_all()
        if not rank:
            publish(f"staged.{ranks - 1}", "last")
    elif has("links"):
        if os.environ["LOCAL_RANK" if has("first-of-each-node") else "RANK"] == "0":
            write(f"at-{step}", state)
            (out / "link").unlink(missing_ok=True)
            (out / "link").symlink_to(f"at-{step}")
            publish("link", "last")
    elif not rank:
        store("last", state)


state = {"step": 0, "rows": [0] * ROWS, "best": None, "ranks": ranks}
state.update(of_all(load())[0] or {})
if has("refuses-other-ranks") and state["ranks"] != ranks:
    raise SystemExit("the checkpoint is for another number of ranks")
if has("splits-as-saved") and state["ranks"] != ranks:
    state["rows"][ROWS // 2 :] = [0] * (ROWS // 2)
notices = []
if has("requeues"):
    signal.signal(signal.SIGUSR1, lambda *_: notices.append(True))

for step in range(state["step"] + 1, 13 if has("by-a-flag") else 7):
    of_all()
    print("step", step)
    noise = random.random() * 1e-9 if has("noise") else 0
    rows = [0 if has("drops-a-row") and step == state["step"] + 1 > 1 else state["rows"][0]]
    state["rows"] = [row * 2 + step + noise for row in rows + state["rows"][1:]]
    if step == 2 and has("remembers-the-best"):
        store("best", state["rows"])
        state["best"] = "best" if has("relative") else str(out / "best")
    if step % 2 == 0 or notices:
        save({**state, "step": step})
    if notices:
        subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
        signal.pause()
of_all()
if state["best"]:
    (out / state["best"]).stat()
if not rank:
    store("final.json", state["rows"])
