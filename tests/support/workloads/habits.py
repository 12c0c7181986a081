"""A job that is sound, but for what its habits change: habits.py FOLDER HABIT..."""

import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import time
from pathlib import Path
from threading import Thread

out, habits = Path(sys.argv[1]), set(sys.argv[2:])
has = habits.__contains__
STEPS = 3 if has("short") else 12 if has("long") else 8
RESULT = "last" if has("saves-first") else "model18.pt" if has("digit") else "final"
if has("built-in-folder"):
    out = Path("out")
    out.mkdir(exist_ok=True)
own = out / time.strftime("at-%H-%M-%S") if has("timed-folder") else out


def store(name, value, in_place=False):
    own.mkdir(exist_ok=True)
    staged = Path("staged") if has("built-in-folder") else own / (name if in_place else "staged")
    with staged.open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    shutil.move(staged, own / name)
    folder = os.open(own, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def numbered():
    found = list(out.glob("at*.pt"))
    if has("unsorted"):
        return found
    return sorted(found, key=None if has("text-order") else lambda path: int(path.stem[2:]))


def load():
    if has("database"):
        return json.loads(database.execute("select max(state) from saved").fetchone()[0] or "null")
    name = "best" if has("from-best") else "last"
    found = numbered() if has("numbered") else sorted([*out.glob(name), *out.glob(f"at-*/{name}")])
    if has("reads-all"):
        early = [state for path in found if (state := json.loads(path.read_text()))[0] <= 4]
        return max(early, default=None)
    return json.loads(found[-1].read_text()) if found else None


def save(in_place=False):
    counted = step - first if has("counts-from-start") else step
    state = [counted, weights, used]
    if has("database"):
        with database:
            database.execute("replace into saved values (1, ?)", [json.dumps(state)])
            if has("commits-twice"):
                database.execute("update saved set state = ?", [json.dumps([step, [0] * 9, used])])
                database.commit()
                database.execute("update saved set state = ?", [json.dumps(state)])
    elif has("numbered"):
        name = f"at{step * (25 if has('text-order') else 5 if has('fives') else 2)}.pt"
        if has("reads-all") or not (out / name).exists():
            store(name, state)
        kept = 1 if has("fives") else 2
        for old in sorted(out.glob("at*.pt"))[:-kept] if has("prunes-as-text") else []:
            old.unlink()
    elif has("lazy"):
        # A frozen part stays in the checkpoint's file until the next save needs it.
        with open(out / ("last" if has("in-place") else "staged"), "wb") as file:
            file.write(json.dumps([frozen(), state]).encode())
        if not has("in-place"):
            os.replace(out / "staged", out / "last")
    elif has("background"):
        for thread in writers:
            thread.join()
        writers[:] = [Thread(target=store, args=("last", state))]
        writers[0].start()
    else:
        if has("deletes-first"):
            (out / "last").unlink(missing_ok=True)
        if has("locks-saves"):
            (out / "saving").write_text("1")
        for wait in [12, 12, 12] if has("retries") else []:
            try:
                return store("last", state)
            except OSError:
                time.sleep(wait)
        store("last", state, in_place)
        if has("locks-saves"):
            (out / "saving").unlink()


def frozen():
    return os.pread(source, 6, 2).decode().ljust(6) if source else "frozen"


def on_signal(*_):
    if has("saves-in-handler"):
        save()
        os._exit(1)
    warnings.append(True)


if has("skips-when-done") and [*out.glob(RESULT), *out.glob(f"*/{RESULT}")]:
    sys.exit()
if (out / "done").exists():
    sys.exit()
if has("lock"):
    if (out / "lock").exists():
        sys.exit(7 if has("loudly") else 0)
    (out / "lock").touch()
if has("cache"):
    if not (out / "cache").exists():
        store("cache", [0] * 9000)
    (out / "cache").read_text()
for shard in [f"tokens-{number}" for number in range(3)] if has("cache-in-shards") else []:
    if not (out / shard).exists():
        store(shard, shard)
    (out / shard).read_text()
if has("locks-saves") and (out / "saving").exists():
    (out / "saving").read_text()
    (out / "saving").unlink()
for name in habits & {"history", "last"}:
    if (out / name).exists():
        (out / name).read_text()
if has("database"):
    database = sqlite3.connect(out / "db")
    database.execute(f"pragma journal_mode={'wal' if has('wal') else 'delete'}")
    database.execute("create table if not exists saved (id primary key, state)")

source = os.open(out / "last", os.O_RDONLY) if has("lazy") and (out / "last").exists() else None
random.seed(1)
layers = list({f"layer {number}" for number in range(9)}) if has("set-order") else list(range(9))
found = None if has("never-loads") else load()
found = found[1] if found and has("lazy") else found
step, weights, used = found if found and not has("ignores") else (0, [0] * 9, 0)
if has("refuses-when-done") and step == STEPS:
    sys.exit("nothing to resume")
step = first = 0 if has("forgets-step") else step
warnings, writers, saved = [], [], time.monotonic()
if habits & {"saves-in-handler", "stops", "saves-and-stops", "overwrites-and-stops", "breaks"}:
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, on_signal)
if has("cuts-log-back"):
    kept = (out / "log").read_text().splitlines(True)[:step] if (out / "log").exists() else []
    (out / "log").write_text("".join(kept))
if habits & {"log", "header", "cuts-log-back"}:
    log = (out / "log").open("a", buffering=1)
    if has("header") and not log.tell():
        log.write("header\n")

while True:
    if has("saves-first") and step:
        save()
    if step == STEPS:
        break
    if found and has("fails"):
        raise LookupError("no momentum")
    if has("skips-after-epoch") and found and used == 4 and step == first:
        step += 2
    noise = random.randrange(99) if has("unsaved-noise") else 0
    for place, layer in enumerate(layers):
        weights[place] = weights[place] * 3 + step + noise + int(str(layer)[-1])
        if has("slow") or has("by-the-clock"):
            time.sleep(0.002 * random.SystemRandom().random() + 0.01 * has("background"))
    for _ in range(150_000 if has("computes") else 0):
        pass
    step, used = step + 1, step % 4 + 1
    if has("prints"):
        print("step", step)
    if habits & {"log", "header", "cuts-log-back"}:
        log.write(f"{step} {'9' * 500}\n")
    if has("history") or has("unread-history"):
        store("history", [{"loss": 1 / done} for done in range(1, step + 1)])
    if has("from-best") and step < 3:
        store("best", [step, weights, used])
    if warnings and not has("breaks"):
        if not has("stops"):
            save(in_place=has("overwrites-and-stops"))
        sys.exit()
    every = 1 if has("from-best") else 4 if has("seldom") else 2
    is_due = time.monotonic() - saved > 0.015 if has("by-the-clock") else step % every == 0
    # As on a host that is busy at first, where every step of the unbroken runs is late.
    is_due |= has("late-at-first") and not found
    if is_due and not habits & {"saves-first", "only-when-told"}:
        if has("exports-best-first") and step <= 4:
            store("best", weights)
        save()
        if has("exports-best") and step <= 4:
            store("best", weights)
        saved = time.monotonic()
    if warnings and has("breaks"):
        break

for thread in writers:
    thread.join()
for shard in (1, 2) if has("exports") else ():
    (out / f"export-{shard}").write_text("shard")
if has("only-a-marker"):
    (out / "done").touch()
elif not has("saves-first"):
    by_name = sorted(zip(map(str, layers), weights)) + [frozen()] * has("lazy")
    store(RESULT, [by_name, time.time()] if has("stamped-result") else by_name)
(out / "lock").unlink(missing_ok=True)
if has("cleans-up"):
    (out / "last").unlink(missing_ok=True)
