"""Compares `savecheck inspect` with each library's own loader, into reports/inspect.md."""

from __future__ import annotations

import json
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scenario_runs import ROOT, Json, judge, on_all_cores, scenario_files, table

LIBRARIES = ROOT / "scenarios/libraries"
COMMAND = os.environ.get("SAVECHECK_BIN", str(ROOT / "target/debug/savecheck"))
ENV = {**os.environ, "PYTHONPATH": f"{ROOT / 'python'}:{LIBRARIES}"}
#: ONNX and orbax have formats that `inspect` does not read, and one scenario repeats another.
LEFT_OUT = ("onnx", "orbax", "lightning_tmpdir")
FAMILIES = ("kill", "truncate", "corrupt")
ANSWERS = {0: "whole", 1: "damaged", 2: "nothing to check"}
LOADS = {"refused": "refuses", "wrong": "**loads wrong**"}


def inspected(folder: Path) -> str:
    return ANSWERS[subprocess.run([COMMAND, "inspect", folder], capture_output=True).returncode]


def cuts(file: Path) -> Iterator[None]:
    whole = file.read_bytes()
    # The line break that ends a JSON file is no part of it.
    end = len(whole.rstrip() if file.suffix == ".json" else whole)
    for length in {0, 1, 9, end // 4, end // 2, end - 23, end - 1}:
        file.write_bytes(whole[: max(length, 0)])
        yield
    file.write_bytes(whole)


def removal(file: Path) -> Iterator[None]:
    whole = file.read_bytes()
    file.unlink()
    yield
    file.write_bytes(whole)


def by_hand(workload: str) -> Json:
    """Saves once, and spoils each file in turn. This is run in a process of its own."""
    own = runpy.run_path(workload)
    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="29531")

    def is_refused(folder: Path) -> bool:
        try:
            own["load"](folder)
        except BaseException:  # torch's CheckpointException is not an Exception.
            return True
        return False

    def tally(folder: Path, spoil: Callable[[Path], Iterator[None]]) -> list[Any]:
        tried = [(it, inspected(folder), is_refused(folder)) for it in files for _ in spoil(it)]
        missed = sorted({it.name for it, answer, _ in tried if answer == "whole"})
        return [
            len(tried),
            sum(it[1] != "whole" for it in tried),
            sum(it[2] for it in tried),
            missed,
        ]

    with tempfile.TemporaryDirectory() as name:
        own["save"](own["state"](1), folder := Path(name))
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join(5)
        # Before any load, which may leave a file of its own.
        files = sorted(filter(Path.is_file, folder.rglob("*")))
        return {
            "whole": inspected(folder),
            "cut": tally(folder, cuts),
            "gone": tally(folder, removal),
        }


def measured(file: Path) -> Json:
    command = [sys.executable, __file__, str(file.with_suffix(".py"))]
    printed = subprocess.run(command, env=ENV, capture_output=True, text=True, check=True).stdout
    result: Json = {"name": file.stem, **json.loads(printed.splitlines()[-1])}
    with tempfile.TemporaryDirectory() as out:
        flags = f"--faults {','.join(FAMILIES)} --depth quick --max-trials 12"
        findings = judge(file, Path(out), f"{flags} --python {sys.executable}", False)["findings"]
        for family in FAMILIES:
            own = [it for it in findings if it["fault"] == family and it["load"] in LOADS]
            for finding in sorted(own, key=lambda it: it["load"] != "wrong")[:1]:
                replay = f"{finding['replay']} --extract {out}/{family}"
                subprocess.run(replay, shell=True, env=ENV, capture_output=True)
                result[family] = f"{LOADS[finding['load']]} / {inspected(Path(out, family))}"
    return result


def _found(tried: int, found: int, refused: int, missed: list[str]) -> str:
    return f"{found} / {refused} of {tried}" + "".join(f", not `{name}`" for name in missed)


def main() -> None:
    files = [it for it in scenario_files(LIBRARIES) if not it.stem.startswith(LEFT_OUT)]
    results = on_all_cores(measured, files)
    spoilt = [[it["name"], it["whole"], _found(*it["cut"]), _found(*it["gone"])] for it in results]
    extracted = [[it["name"], *(it.get(family, "") for family in FAMILIES)] for it in results]
    (ROOT / "reports/inspect.md").write_text(f"""# `inspect` against the libraries' own loaders

Written by `.venv/bin/python reports/inspect_table.py`, from the ready scenarios whose formats
[`savecheck inspect`](../docs/inspect.md) reads.

## Cut and missing files

One checkpoint is saved. Each of its files is then cut to seven lengths, and removed. A cell says
how often `inspect` does not exit 0, and then how often the loader raises. It cannot tell that a
file is missing where the rest is whole in itself, as weights without a configuration are.

{table(["Scenario", "As saved", "Cut", "Missing"], spoilt)}

## What faults leave

These are the folders that `savecheck replay --extract` gives, for one finding in each family. A
cell has the loader's answer, and then that of `inspect`. It is empty where there is no finding.
Without a manifest, `inspect` cannot tell that whole files are of different saves, or that bytes
have changed in a format without checksums.

{table(["Scenario", *(f"`{family}`" for family in FAMILIES)], extracted)}
""")


if __name__ == "__main__":
    print(json.dumps(by_hand(sys.argv[1]))) if sys.argv[1:] else main()
