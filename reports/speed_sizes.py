"""How savecheck's time and memory follow the bytes, the calls and the files of a save."""

from __future__ import annotations

import os
import runpy
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from speed_measure import WORKLOADS, Row, Run, Timer, at_most, python

MIB = 2**20
FLAGS = "--faults kill,power --depth quick --timeout 600"
PUBLISH = " && sync tmp && mv tmp model && sync ."
LOAD = "cd $SAVECHECK_DIR && cksum < model"


def saver(write_tmp: str) -> str:
    return f"cd $SAVECHECK_DIR && {write_tmp}{PUBLISH}"


def in_blocks(size: int, block: int) -> str:
    return saver(python("blocks.py", f"{size} {block} > tmp"))


def slower(what: str, run: Run, base: Run, most: float) -> Row:
    basis = f"{run.seconds:.1f} s and {base.seconds:.1f} s"
    return at_most(what, run.seconds / base.seconds, most, "x the time", basis)


def memory(what: str, run: Run, most: int) -> Row:
    basis = f"{run.coverage['trials']} trials in {run.seconds:.0f} s"
    return at_most(f"Peak memory on {what}", run.peak_mib, most, " MiB", basis)


def on_a_real_disk(save: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "SAVECHECK_DIR": folder, "SAVECHECK_VERSION": "2"}
        started = time.perf_counter()
        subprocess.run(f"{save} && {LOAD}", shell=True, check=True, env=env, capture_output=True)
        return time.perf_counter() - started


def in_this_process(name: str) -> float:
    own = runpy.run_path(str(WORKLOADS / name))
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        own["save"](own["state"](2), Path(folder))
        own["load"](Path(folder))
        return time.perf_counter() - started


class Sizes(Timer):
    def small_writes(self) -> Iterator[Row]:
        large, small, tenth = (
            self.commands(in_blocks(size * MIB, block), LOAD, FLAGS)
            for size, block in [(320, MIB), (320, 4096), (32, 4096)]
        )
        yield slower("320 MiB in 4 KiB writes, against 1 MiB writes", small, large, 2.5)
        yield slower("32 to 320 MiB in 4 KiB writes", small, tenth, 11)
        yield memory("that 320 MiB", small, 512)
        plain = median(on_a_real_disk(in_blocks(320 * MIB, MIB)) for _ in range(5))
        what, basis = "320 MiB in 1 MiB writes", f"{large.seconds:.1f} s and {plain:.2f} s"
        yield at_most(what, large.seconds / plain, 15, " plain saves and loads", basis)

    def one_byte_writes(self) -> Iterator[Row]:
        yield memory(
            "a million one-byte writes", self.commands(in_blocks(10**6, 1), LOAD, FLAGS), 256
        )

    def _files(self, count: int) -> Run:
        os.environ["FILES"] = str(count)
        return self.file("tiny_files.py", "--faults kill --depth quick")

    def files(self) -> Iterator[Row]:
        hundred, thousand = self._files(100), self._files(1000)
        yield slower("100 to 1,000 tiny files, `kill`", thousand, hundred, 12)
        plain = median(in_this_process("tiny_files.py") for _ in range(5))
        what, basis = "Those 1,000 files", f"{thousand.seconds:.1f} s and {plain:.3f} s"
        yield at_most(what, thousand.seconds / plain, 150, " plain saves and loads", basis)

    def more_files(self) -> Iterator[Row]:
        yield slower(
            "1,000 to 10,000 tiny files, `kill`", self._files(10_000), self._files(1000), 12
        )

    def scattered(self) -> Iterator[Row]:
        def run(writes: int) -> Run:
            os.environ["WRITES"] = str(writes)
            return self.file("scattered.py", FLAGS)

        yield slower("2,000 to 20,000 scattered writes", run(20_000), run(2000), 12)

    def holes(self) -> Iterator[Row]:
        def run(size: str) -> Run:
            save = saver(f"echo $SAVECHECK_VERSION > tmp && truncate -s {size} tmp")
            load = "cd $SAVECHECK_DIR && head -c 1 model"
            flags = "--faults corrupt --require verified --depth quick"
            runs = [self.commands(save, load, flags) for _ in range(5)]
            return sorted(runs)[2]

        yield slower("`corrupt` on a sparse file, 8 MiB to 8 GiB", run("8G"), run("8M"), 1.5)

    def huge(self) -> Iterator[Row]:
        whole, tenth = (
            self.commands(saver(f"seq $SAVECHECK_VERSION inf | head -c {size} > tmp"), LOAD, FLAGS)
            for size in ("4G", "400M")
        )
        yield memory("4 GiB through `head -c`", whole, 512)
        yield slower("400 MiB to 4 GiB through `head -c`", whole, tenth, 11)
