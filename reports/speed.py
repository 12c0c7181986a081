"""Measures savecheck's own speed, each figure as a ratio within one run, into reports/speed.md.

Run it on a quiet host with FUSE: `.venv/bin/python reports/speed.py`.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from speed_measure import ROOT, Row, Run, Timer, at_most, python, timed
from speed_sizes import Sizes

REPORT = ROOT / "reports/speed.md"
TRAINER = ROOT / "scenarios/jobs/job_trainer.py"
TENSORBOARD = ["tensorboard==2.22.0", "markdown==3.11.5", "pillow==13.0.0", "werkzeug==3.1.9"]
WEIGHTS = "final/model.safetensors"
UNCONTAINED = "--allow-write / --network"
UNWATCHED = "import os; os.environ.pop('SAVECHECK_STATES')"
FOUR_GIB = """import torch
state = {layer: torch.rand(1 << 22) for layer in range(64)}
for step in range(4):
    torch.save(state, f"step-{step}.pt")
"""
TMPFS = "/dev/shm"


@contextmanager
def tensorboard() -> Iterator[None]:
    """Apart from the other packages, since frameworks start to use it once it is there."""
    folder = ROOT / "target/tools/tensorboard"
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", *TENSORBOARD]
    subprocess.run([*install, "--target", folder], check=True)
    with patch.dict(os.environ, PYTHONPATH=str(folder)):
        yield


def logging_trainer(folder: str) -> list[Any]:
    return [sys.executable, TRAINER, "--report_to", "tensorboard", "--output_dir", folder]


class Bench(Timer):
    def __init__(self, program: Path, peers: dict[str, str]) -> None:
        super().__init__(program)
        self.peers = peers

    def torch(self) -> Iterator[Row]:
        cold = median(timed([sys.executable, "-c", "import torch"], "/")[0] for _ in range(5))
        run = self.file("small_torch.py")
        ratio, trials = run.seconds / cold, run.coverage["trials"]
        yield Row(
            "Default run on `torch.save` of 256 KiB",
            f"{ratio:.1f} cold imports",
            "at most 5, with 500 trials or more",
            ratio <= 5 and trials >= 500,
            f"{trials} trials in {run.seconds:.1f} s; `import torch` {cold:.2f} s",
        )

    def bucket(self) -> Iterator[Row]:
        folder, bucket = (self.file("small_torch.py"), self.file("small_s3fs.py", "--model s3"))
        ratio = bucket.seconds / folder.seconds
        basis = " and ".join(
            f"{it.coverage['trials']} trials in {it.seconds:.1f} s" for it in (bucket, folder)
        )
        yield Row(
            "Default run on `torch.save` through s3fs",
            f"{ratio:.2f}x a folder",
            "at most 2x",
            ratio <= 2,
            basis,
        )

    def ptrace(self) -> Iterator[Row]:
        fuse, traced = (
            self.file("small_torch.py", f"--jobs 1 --backend {backend}").seconds
            for backend in ("fuse", "ptrace")
        )
        basis = f"{traced:.1f} s and {fuse:.1f} s, one job"
        figure = f"{traced / fuse:.2f}x FUSE"
        yield Row("The same run on ptrace", figure, "at most 2x", traced <= 2 * fuse, basis)

    def _trainer(self, what: str, flags: str, most: int) -> tuple[Run, Row]:
        def plain() -> float:
            with tempfile.TemporaryDirectory() as folder:
                return timed(logging_trainer(folder), folder)[0]

        once = median(plain() for _ in range(3))
        words = ["--result", WEIGHTS, *flags.split(), "--", *logging_trainer("{dir}")]
        run = self.run(words, "", "job")
        basis = f"{run.coverage['trials']} trials in {run.seconds:.0f} s; the job {once:.1f} s"
        what = f"The `Trainer` job with TensorBoard, {what}"
        return run, at_most(what, run.seconds / once, most, " plain runs", basis)

    def families(self) -> Iterator[Row]:
        with tensorboard():
            yield self._trainer("in all families, quick", "--depth quick", 30)[1]

    def job(self) -> Iterator[Row]:
        with tensorboard():
            kills, row = self._trainer("under `kill`", "--faults kill", 6)
        yield row
        with tensorboard(), tempfile.TemporaryDirectory() as folder:
            options = ["--jobs", str(os.cpu_count()), "--result-file", f"{{out}}/{WEIGHTS}"]
            options += ["--modes", "before", "--max-points", "8"]
            command = [sys.executable, "-m", "ckpt_chaos", "run", *options, "--"]
            seconds, _ = timed([*command, *logging_trainer("{out}")], folder)
            points = len(list(Path(folder).rglob("result.json")))
        ours, theirs = kills.coverage["trials"] / kills.seconds, points / seconds
        yield Row(
            "Kill points a second on that job",
            f"{ours / theirs:.0f}x ckpt-chaos",
            "at least 20x",
            ours >= 20 * theirs,
            f"{ours:.1f} and {theirs:.2f} ({points} points in {seconds:.0f} s), both on all cores",
        )

    def containment(self) -> Iterator[Row]:
        job = ["--faults", "kill", "--result", WEIGHTS, "--", sys.executable, TRAINER]
        checks: dict[str, Callable[[str], Run]] = {
            "The run on `torch.save`": lambda flags: self.file("small_torch.py", flags),
            "The `Trainer` job under `kill`": lambda flags: self.run(
                [*flags.split(), *job, "--output_dir", "{dir}"], "", "job"
            ),
        }
        for what, check in checks.items():
            pairs = [(check("").seconds, check(UNCONTAINED).seconds) for _ in range(3)]
            contained, free = (median(times) for times in zip(*pairs))
            basis = f"{contained:.1f} s and {free:.1f} s, medians of 3 in turns"
            figure = f"{contained / free:.2f}x `{UNCONTAINED}`"
            yield Row(f"{what}, contained", figure, "at most 1.1x", contained <= 1.1 * free, basis)

    def watching(self) -> Iterator[Row]:
        flags = ["--faults", "kill", "--result", WEIGHTS, "--", sys.executable]
        with tempfile.TemporaryDirectory() as folder:
            unwatched = Path(folder, TRAINER.name)
            unwatched.write_text(f"{UNWATCHED}\n{TRAINER.read_text()}")
            jobs = [[*flags, it, "--output_dir", "{dir}"] for it in (TRAINER, unwatched)]
            pairs = [[self.run(job, "", "job").seconds for job in jobs] for _ in range(3)]
        watched, plain = (median(times) for times in zip(*pairs))
        yield Row(
            "The `Trainer` job under `kill`, with its state watched",
            f"{watched / plain:.2f}x unwatched",
            "at most 1.1x",
            watched <= 1.1 * plain,
            f"{watched:.1f} s and {plain:.1f} s, medians of 3 in turns",
        )

    def launchers(self) -> Iterator[Row]:
        def check(*words: object) -> float:
            flags = ["--faults", "kill", "--depth", "quick"]
            return self.run([*flags, *map(str, words)], "", "job").seconds

        tools, job = Path(sys.executable).parent, [TRAINER, "--output_dir", "{dir}"]
        fsdp2 = [TRAINER.with_name("job_fsdp2.py"), "{dir}"]
        direct = "the direct check", check("--", sys.executable, *job)
        ranks = "`--ranks`", check("--ranks", 2, "--", sys.executable, *fsdp2)
        bash = ["bash", "-c", '"$@"', "wrapper", sys.executable]
        for what, (plain, base), command in [
            ("The `Trainer` job behind `bash`", direct, [*bash, *job]),
            ("The same behind `accelerate launch`", direct, [tools / "accelerate", "launch", *job]),
            ("FSDP2 under `torchrun`", ranks, [tools / "torchrun", "--nproc-per-node", 2, *fsdp2]),
        ]:
            own = check("--", *command)
            basis = f"{own:.0f} s and {base:.0f} s, under `kill`, quick"
            yield Row(what, f"{own / base:.2f}x {plain}", "at most 1.5x", own <= 1.5 * base, basis)

    def inspect(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", FOUR_GIB], cwd=folder, check=True)
            commands: list[list[Any]] = [
                [self.program, "inspect", "."],
                ["cksum", *os.listdir(folder)],
            ]
            runs = [[timed(command, folder) for command in commands] for _ in range(5)]
        ours, base = (median(seconds for seconds, _ in each) for each in zip(*runs))
        what, basis = "`inspect` on 4 GiB of torch files", f"{ours:.2f} s and {base:.2f} s, cached"
        yield Row(what, f"{ours / base:.2f}x `cksum`", "at most 1.5x", ours <= 1.5 * base, basis)
        yield at_most("Its peak memory", max(it[0][1] for it in runs), 64, " MiB", "of 5 runs")

    def pruning(self) -> Iterator[Row]:
        save = "cd $SAVECHECK_DIR; seq $SAVECHECK_VERSION 50000 > t && sync t && mv t f"
        pruned, unpruned = (
            self.commands(save, "cksum < $SAVECHECK_DIR/f", f"--faults kill,power,torn {mode}")
            for mode in ("", "--no-prune")
        )
        few, many = pruned.coverage["loads"], unpruned.coverage["loads"]
        what = "Loads on a temp-fsync-rename saver"
        figure = f"1/{many / few:.0f} of `--no-prune`"
        yield Row(what, figure, "at most 1/10", few * 10 <= many, f"{few} and {many} loads")

    def mount(self) -> Iterator[Row]:
        def seconds(measure: Callable[[str], object]) -> dict[str, float]:
            with tempfile.NamedTemporaryFile("r") as log:
                for _ in range(3):
                    measure(python("throughput.py", f'"$SAVECHECK_DIR" {log.name}'))
                samples = [json.loads(line) for line in log]
            return {kind: median(sample[kind] for sample in samples) for kind in samples[0]}

        def in_folder(parent: str) -> dict[str, float]:
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                env = {**os.environ, "SAVECHECK_DIR": folder}
                return seconds(lambda save: subprocess.run(save, shell=True, check=True, env=env))

        # The workload writes its timings to a temp file.
        flags = "--history 0 --jobs 1 --faults truncate --max-trials 1"
        flags += f" --allow-write {tempfile.gettempdir()}"
        ours = seconds(lambda save: self.commands(save, "cat $SAVECHECK_DIR/small", flags))
        base, peers = in_folder(TMPFS), {name: in_folder(at) for name, at in self.peers.items()}
        for kind, what, target in [
            ("write", "1 MiB writes while recording", 0.5),
            ("read", "1 MiB reads", 0.5),
        ]:
            ratio = base[kind] / ours[kind]
            basis = f"{ours[kind] * 1e3:.1f} ms and {base[kind] * 1e3:.1f} ms"
            basis += "".join(f"; {n} {base[kind] / t[kind]:.2f}x" for n, t in peers.items())
            yield Row(what, f"{ratio:.2f}x tmpfs", f"at least {target}x", ratio >= target, basis)


PARTS = (
    "torch",
    "bucket",
    "ptrace",
    "job",
    "families",
    "containment",
    "watching",
    "launchers",
    "inspect",
    "pruning",
    "mount",
)
SIZES = ("small_writes", "one_byte_writes", "files", "more_files", "scattered", "holes", "huge")


def table_lines() -> dict[str, str]:
    """Those of the report as it stands, by what each measures."""
    lines = [line for line in REPORT.read_text().splitlines(True) if line.startswith("| ")]
    return {line.split(" | ")[0].removeprefix("| "): line for line in lines[1:]}


def table_line(row: Row) -> str:
    met = "yes" if row.met else "**no**"
    return f"| {row.what} | {row.figure} | {row.target} | {met} | {row.basis} |\n"


def report(table: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), "a CPU")
    return f"""# Speed

Written by `.venv/bin/python reports/speed.py`, which holds the method and its workloads. Each
ratio compares two measurements from one run. A *cold import* is the time that a new Python process
takes to import torch, and a *plain run* is the workload's time without savecheck.

Starting a process costs far more than the filesystem does, so savecheck starts few. It derives what
kills, power cuts and damage leave from one trace, reuses a run on any disk that answers its queries
alike, and forks Python from a worker that has done the imports. What remains is mostly the
workload's own time: even a quick run of commands saves about 13 times. Each call is a round trip
through the kernel, so small writes cost more than large ones.

{os.cpu_count()} cores of {cpu}, Linux \
{platform.release().split("-")[0]}, Python {platform.python_version()}, torch {version("torch")}, \
transformers {version("transformers")}, ckpt-chaos {version("ckpt-chaos")}.

| | Measured | Target | Met | From |
|---|---|---|---|---|
{table}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="a mounted filesystem to measure beside savecheck's",
    )
    parser.add_argument(
        "--only", choices=PARTS + SIZES, nargs="+", help="renew only the rows of these"
    )
    parser.add_argument("--program", type=Path, help="a built savecheck [default: build one]")
    arguments = parser.parse_args()
    peers = dict(peer.partition("=")[::2] for peer in arguments.peer)
    if not all(map(os.path.isdir, peers.values())):
        parser.error("--peer takes NAME=DIR, where DIR is a folder")
    if arguments.program is None:
        subprocess.run(["cargo", "build", "--release", "--bin", "savecheck"], cwd=ROOT, check=True)
    bench = Bench((arguments.program or ROOT / "target/release/savecheck").resolve(), peers)
    sizes = Sizes(bench.program)
    table = table_lines() if arguments.only else {}
    for part in arguments.only or PARTS + SIZES:
        for row in getattr(sizes if part in SIZES else bench, part)():
            print(f"{row.what}: {row.figure} ({row.target}; {row.basis})", flush=True)
            table[row.what] = table_line(row)
        REPORT.write_text(report("".join(table.values())))


if __name__ == "__main__":
    main()
