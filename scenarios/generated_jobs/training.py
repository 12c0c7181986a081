"""What a generated job does between its start and its end."""

from __future__ import annotations

import json
import os
import random
import signal
import time
from pathlib import Path

import disk
from blueprint import BATCHES, STEPS, Blueprint
from layouts import layout_of

SECONDS_A_STEP = 0.002


class Training:
    def __init__(self, job: Blueprint, folder: Path) -> None:
        self.job, self.folder = job, folder / job.subfolder
        self.layout = layout_of(job, self.folder)
        self.step = self.first_step = 0
        self.weights, self.seed = [0] * job.weights, 1
        self.is_stopping = self.has_resumed = False

    def prepare(self) -> None:
        job, padding = self.job, b"x" * self.job.padding
        if job.has_configuration:
            disk.write(self.folder / "args.yaml", padding)
        for shard in range(job.cache_files):
            path = self.folder / f"tokens-{shard}.bin"
            if not path.exists():
                disk.put(path, padding + b"%d" % shard, job.temp)
            path.read_bytes()

    def resume(self) -> None:
        flaw = self.job.flaw
        found = None if flaw == "never loads" else self.layout.load()
        if found and flaw != "drops what it loads":
            self.step = self.first_step = found[0]
            self.has_resumed = True
            if self.job.layout not in BATCHES:
                self.weights, seed = json.loads(found[1])
                self.seed = 1 if flaw == "reseeds" else seed
            self.say(f"resuming from step {self.step}")

    def say(self, line: str) -> None:
        if self.job.prints:
            print(line)

    def save(self, is_urgent: bool = False) -> None:
        step = self.step - (self.first_step if self.job.flaw == "counts from its start" else 0)
        self.layout.save((step, json.dumps([self.weights, self.seed]).encode()), is_urgent)
        disk.tell("saved", self.step)
        if self.job.export == "each save":
            disk.write(self.folder / f"samples_{self.step}.png", b"x" * self.job.padding)

    def take_a_step(self) -> None:
        if self.has_resumed and self.job.flaw == "fails once loaded":
            raise KeyError("momentum")
        disk.tell("working", self.step + 1)
        if self.job.layout in BATCHES:
            self.weights, self.seed = [0] * self.job.weights, self.step
        self.seed = (self.seed * 48271 + 11) % 2147483647
        for half in (slice(0, None, 2), slice(1, None, 2)):
            self.weights[half] = [(it * 3 + self.seed) % 9973 for it in self.weights[half]]
            # The truth's signals come at the moments, and need no time to land in.
            if self.job.when == "clock" or (self.job.handler == "saves" and not disk.witness):
                time.sleep(SECONDS_A_STEP * random.random())
            disk.moment()
        self.step += 1

    def on_signal(self, *_: object) -> None:
        self.is_stopping = True
        if self.job.flaw == "saves in its handler":
            self.save()
            os._exit(143)

    def train(self) -> None:
        job, path, saved = self.job, self.folder / "metrics.csv", time.monotonic()
        if job.log == "cut back":
            rows = path.read_bytes().splitlines(keepends=True) if path.exists() else []
            disk.write(path, b"".join(rows[: self.step]))
        log = path.open("ab", 0) if job.log in ("open", "cut back") else None
        while self.step < STEPS and not self.is_stopping:
            self.take_a_step()
            self.say(f"step {self.step} loss {1 / (self.weights[0] + 1)}")
            row = b"%d,%s\n" % (self.step, b"7" * job.padding)
            if log:
                log.write(row)
            elif job.log:
                disk.write(path, row, "ab")
            is_late = time.monotonic() - saved > 1.5 * SECONDS_A_STEP
            is_due = is_late if job.when == "clock" else self.step % job.every == 0
            if is_due and job.when != "signal":
                self.save()
                saved = time.monotonic()

    def finish(self) -> None:
        job, result = self.job, self.folder / self.job.result
        for shard in range(1, 3) if job.export == "at the end" else []:
            disk.write(self.folder / f"export-0000{shard}-of-00002.bin", b"x" * job.padding)
        if job.layout not in BATCHES:
            result.parent.mkdir(exist_ok=True)
            disk.put(result, json.dumps(self.weights).encode(), job.temp)

    def run(self) -> int:
        job, lock = self.job, self.folder / "running.lock"
        self.folder.mkdir(parents=True, exist_ok=True)
        is_finished = job.layout not in BATCHES and (self.folder / job.result).exists()
        if is_finished and job.skips_if_finished:
            return 0
        if job.flaw == "lock file":
            lock.touch(exist_ok=False)
        self.prepare()
        self.resume()
        if job.handler != "nothing":
            signal.signal(signal.SIGTERM, self.on_signal)
        self.train()
        is_cut_short = self.step < STEPS
        if is_cut_short and job.handler == "saves":
            self.save(is_urgent=True)
        if not is_cut_short or job.flaw == "exports when stopped":
            self.finish()
        lock.unlink(missing_ok=True)
        return 143 if is_cut_short else 0
