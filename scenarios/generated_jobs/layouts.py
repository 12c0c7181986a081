"""The ways in which a generated job keeps its checkpoints."""

from __future__ import annotations

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import disk
from blueprint import FOLDERS, Blueprint

#: The step, and all else as bytes.
State = tuple[int, bytes]
#: Names count in larger steps, so that they pass ten.
SCALE = 3


class Layout:
    def __init__(self, job: Blueprint, folder: Path) -> None:
        self.job, self.folder = job, folder

    def save(self, state: State, is_urgent: bool) -> None:
        raise NotImplementedError

    def load(self) -> State | None:
        raise NotImplementedError


def _pack(state: State) -> bytes:
    return b"%d\n%s." % state


def _unpack(data: bytes) -> State:
    step, rest = data.split(b"\n", 1)
    if not rest.endswith(b"."):
        raise ValueError("the checkpoint is cut short")
    return int(step), rest[:-1]


class OneFile(Layout):
    def save(self, state: State, is_urgent: bool) -> None:
        last, flaw = self.folder / "last.pt", self.job.flaw
        if flaw == "deletes first":
            disk.remove(last)
        if flaw == "in place" or (flaw == "handler overwrites" and is_urgent):
            disk.write(last, _pack(state))
        else:
            disk.put(last, _pack(state), self.job.temp)
        if flaw == "two commits":
            disk.put(self.folder / "progress", b"%d" % state[0], self.job.temp)

    def load(self) -> State | None:
        last, progress = self.folder / "last.pt", self.folder / "progress"
        if not (progress if self.job.flaw == "two commits" else last).exists():
            return None
        step, rest = _unpack(last.read_bytes())
        return int(progress.read_text()) if progress.exists() else step, rest


class Numbered(Layout):
    """Files or folders, which are chosen by their numbers or by a pointer."""

    def found(self, as_text: bool) -> list[Path]:
        suffix = "" if self.job.layout in FOLDERS else ".pt"
        before = re.escape(self.job.name.partition("{")[0])
        pattern = re.compile(rf"{before}(\d+){re.escape(suffix)}")
        numbers = {it: pattern.fullmatch(it.name) for it in self.folder.iterdir()}
        steps = {path: int(match[1]) for path, match in numbers.items() if match}
        if self.job.layout == "marked folder":
            steps = {path: step for path, step in steps.items() if (path / "DONE").exists()}
        if self.job.flaw == "chooses unsorted" and as_text:
            return list(steps)
        return sorted(steps) if as_text else sorted(steps, key=steps.__getitem__)

    def save(self, state: State, is_urgent: bool) -> None:
        job, name = self.job, self.job.name.format(state[0] * SCALE)
        path = self.folder / (name if job.layout in FOLDERS else f"{name}.pt")
        if job.flaw == "deletes first":
            for old in self.found(as_text=False):
                disk.remove(old)
        if job.layout in FOLDERS:
            self.save_folder(path, state)
        elif job.flaw == "final name":
            disk.write(path, _pack(state))
        else:
            if job.flaw == "pointer first":
                disk.put(self.folder / "latest", path.name.encode(), job.temp)
            disk.put(path, _pack(state), job.temp)
            if job.layout == "pointer" and job.flaw != "pointer first":
                disk.put(self.folder / "latest", path.name.encode(), job.temp)
        found = self.found(as_text=job.flaw == "prunes as text")
        # A killed run may have left a newer file than the pointer names.
        found = [it for it in found if it != path] + [path] if job.layout == "pointer" else found
        for old in found[: -job.keeps] if job.keeps else []:
            disk.remove(old)

    def save_folder(self, path: Path, state: State) -> None:
        job = self.job
        if path in self.found(as_text=False):
            return
        is_staged = job.layout == "staged folder" and job.flaw != "final name"
        folder = disk.temp_for(path, f"{job.temp}.d") if is_staged else path
        shutil.rmtree(folder, ignore_errors=True)
        disk.moment()
        folder.mkdir()
        if job.flaw == "marker first":
            disk.write(folder / "DONE", b"")
        disk.write(folder / "config.json", b"{}")
        others = [_in_a_process(folder / f"rank-{it}.pt", state) for it in range(1, job.ranks)]
        disk.write(folder / "rank-0.pt", _pack(state))
        if any(os.waitpid(other, 0)[1] for other in others):
            raise RuntimeError("a rank has failed")
        if is_staged:
            disk.rename(folder, path)
        elif job.layout == "marked folder" and job.flaw != "marker first":
            disk.write(folder / "DONE", b"")

    def load(self) -> State | None:
        if self.job.layout == "pointer":
            latest = self.folder / "latest"
            found = [self.folder / latest.read_text()] if latest.exists() else []
        else:
            found = self.found(as_text=self.job.flaw in ("chooses as text", "chooses unsorted"))
        if not found:
            return None
        parts = [found[-1] / f"rank-{rank}.pt" for rank in range(self.job.ranks)]
        states = [_unpack(it.read_bytes()) for it in (parts if found[-1].is_dir() else found[-1:])]
        return states[0]


def _in_a_process(path: Path, state: State) -> int:
    if child := os.fork():
        return child
    status = 1
    try:
        path.write_bytes(_pack(state))
        status = 0
    finally:
        os._exit(status)


class Database(Layout):
    def connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.folder / "state.db")
        database.execute("create table if not exists state (name primary key, value)")
        return database

    def save(self, state: State, is_urgent: bool) -> None:
        with closing(self.connect()) as database:
            for row in (("rest", state[1]), ("step", state[0])):
                disk.moment()
                database.execute("replace into state values (?, ?)", row)
                if self.job.flaw == "two commits" or row[0] == "step":
                    database.commit()

    def load(self) -> State | None:
        with closing(self.connect()) as database:
            rows = dict(database.execute("select * from state"))
        return (rows["step"], rows["rest"]) if "step" in rows else None


class Rows(Layout):
    def save(self, state: State, is_urgent: bool) -> None:
        row = json.dumps({"id": state[0], "answer": state[1].hex()[:200]}).encode() + b"\n"
        with (self.folder / self.job.result).open("ab" if state[0] > 1 else "wb", 0) as file:
            for piece in [row[:9], row[9:]] if self.job.weights > 4 or self.job.flaw else [row]:
                disk.moment()
                file.write(piece)

    def load(self) -> State | None:
        path = self.folder / self.job.result
        text = path.read_bytes() if path.exists() else b""
        if self.job.flaw != "trusts a cut row" and text and not text.endswith(b"\n"):
            text = text[: text.rfind(b"\n") + 1]
            os.truncate(path, len(text))
        return len([json.loads(row) for row in text.splitlines()]), b""


class Outputs(Layout):
    def path(self, step: int) -> Path:
        return self.folder / self.job.result / self.job.name.format(step)

    def save(self, state: State, is_urgent: bool) -> None:
        path = self.path(state[0])
        path.parent.mkdir(exist_ok=True)
        if self.job.flaw == "final name":
            disk.write(path, state[1])
        else:
            temp = disk.temp_for(self.folder / "answer", self.job.temp)
            disk.write(temp, state[1])
            disk.rename(temp, path)

    def load(self) -> State | None:
        return next(step for step in range(999) if not self.path(step + 1).exists()), b""


def layout_of(job: Blueprint, folder: Path) -> Layout:
    kinds = {"file": OneFile, "database": Database, "rows": Rows, "outputs": Outputs}
    return kinds.get(job.layout, Numbered)(job, folder)
