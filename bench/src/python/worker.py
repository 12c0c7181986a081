"""One rank of `savecheck bench`: times the workload files in its arguments, as it is told to.

It reads a JSON request per line, and answers each with a JSON line.
"""

from __future__ import annotations

import ctypes
import gc
import importlib.util
import json
import os
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from savecheck_worker.digest import describe

VERSION = 1
PAGE = 4096


def leaves(value: object) -> Iterator[Any]:
    if isinstance(value, (Mapping, list, tuple)):
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(child)
    else:
        yield value


def size_of(value: object) -> int:
    """Of a tensor, an array or bytes. Anything else counts for nothing."""
    return len(value) if isinstance(value, (bytes, bytearray)) else getattr(value, "nbytes", 0)


def touch_pages(value: Any) -> None:
    """A loader that maps its file has read nothing yet."""
    if size_of(value) and hasattr(value, "reshape") and not getattr(value, "is_cuda", False):
        value.reshape(-1)[:: max(1, PAGE // value.itemsize)].tolist()


def first_difference(expected: bytes, found: bytes) -> str | None:
    differing = sorted(set(expected.splitlines()) ^ set(found.splitlines()))
    return f"state{json.loads(differing[0])[0]}" if differing else None


def now() -> float:
    """The time, once the GPU has done what it was asked."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Workload:
    def __init__(self, path: Path) -> None:
        sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location(f"workload_{len(sys.modules)}", path)
        if not (spec and spec.loader):
            raise ImportError(f"{path} is not a Python file")
        self.module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        for name in ("state", "save", "load"):
            if not callable(getattr(self.module, name, None)):
                raise AttributeError(f"{path} has no function `{name}`")
        self.state = self.module.state(VERSION)
        self.digest = describe(self.state, strict=True)

    def prepare(self, _: Path) -> dict[str, object]:
        """Gives back freed memory, which would otherwise hide some of the next save's peak."""
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        return {"bytes": sum(map(size_of, leaves(self.state)))}

    def save(self, folder: Path) -> dict[str, object]:
        start = now()
        wait = getattr(self.module, "save_in_background", self.module.save)(self.state, folder)
        stall = now() - start
        if hasattr(self.module, "save_in_background"):
            wait()
        return {"stall": stall, "seconds": now() - start}

    def load(self, folder: Path) -> dict[str, object]:
        start = now()
        loaded = self.module.load(folder)
        for leaf in leaves(loaded):
            touch_pages(leaf)
        seconds = now() - start
        difference = first_difference(self.digest, describe(loaded, strict=False))
        return {"seconds": seconds, "difference": difference}

    def copy_to_host(self, _: Path) -> dict[str, object]:
        on_gpu = [leaf for leaf in leaves(self.state) if getattr(leaf, "is_cuda", False)]
        start = now()
        copies = [tensor.cpu() for tensor in on_gpu]
        return {"seconds": now() - start, "bytes": sum(map(size_of, copies))}


def main() -> None:
    # The workload gets neither end of the conversation.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    workloads: dict[int, Workload] = {}
    for line in requests:
        request = json.loads(line)
        index, folder = request["workload"], Path(os.fsdecode(bytes(request["folder"])))
        try:
            if index not in workloads:
                workloads[index] = Workload(Path(sys.argv[1 + index]).absolute())
            reply = getattr(workloads[index], request["action"])(folder)
        except BaseException:
            reply = {"error": traceback.format_exc().encode(errors="backslashreplace").decode()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
