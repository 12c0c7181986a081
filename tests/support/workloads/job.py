"""A small job that is sound unless FLAW names something: job.py [FOLDER]"""

import json
import os
import random
import sys
import time
import zlib
from pathlib import Path

FLAW = os.environ.get("FLAW", "")
out = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/first")
out.mkdir(parents=True, exist_ok=True)
rng = random.Random(None if FLAW == "unseeded" else 7)


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def store(name, value):
    text = json.dumps(value).encode()
    target = out / (name if FLAW in ("in-place", "forgives") and name == "state" else "staged")
    target.write_bytes(b"%08x%s" % (zlib.crc32(text), text))
    if (FLAW, name) != ("unsynced-result", "total"):
        sync(target)
    target.rename(out / name)
    if FLAW != "unsynced" and (FLAW, name) != ("synced-last", "state"):
        sync(out)


def fetch():
    try:
        stored = (out / "state").read_bytes()
    except FileNotFoundError:
        return None
    if stored[:8] == b"%08x" % zlib.crc32(stored[8:]):
        return json.loads(stored[8:])
    return None if FLAW == "forgives" else sys.exit("state is damaged")


if FLAW == "timed-log":
    (out / f"events.{int(time.time())}.log").write_text("started")
if FLAW == "knows-forks" and "savecheck_worker" in sys.modules:
    (out / "forked").touch()
if FLAW == "slow-to-tidy" and (out / "staged").exists():
    time.sleep(45)
step, total = 0, 0.0
if FLAW != "forgets" and (found := fetch()):
    step, total, seed = found
    rng.seed(0 if FLAW == "reseeds" else seed)
while step < 3:
    step, total, seed = step + 1, total + rng.random(), rng.getrandbits(32)
    rng.seed(seed)
    with open(out / "progress.log", "a") as log:
        print(time.time(), os.getpid(), step, file=log)
    store("state", [step, total, seed])
store("total", total)
