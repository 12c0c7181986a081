"""What the tests of the safe saver share."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from savecheck import safe

PYTHON_PATH = str(Path(safe.__file__).parents[2])


def put(store, step, **options):
    with store.save(step, **options) as folder:
        (folder / "model").write_text(f"step {step}")


def read(folder):
    return (folder / "model").read_text()


def names(root):
    return sorted(os.listdir(root))


def python(code, root):
    code = f"import os, sys, savecheck\nstore = savecheck.safe.Store(sys.argv[1])\n{code}"
    environment = {**os.environ, "PYTHONPATH": PYTHON_PATH}
    command = [sys.executable, "-c", code, str(root)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def on_ranks(root, count, work, timeout=30, **options):
    """What `work(store, rank)` returns or raises on each rank. A rank is a thread."""

    def run(rank):
        store = safe.Store(root, ranks=safe.Ranks(rank, count, "job", timeout), **options)
        try:
            return work(store, rank)
        except Exception as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def in_forks(count, work, *args):
    """The exit status of `work(rank, *args)` in each of some forks of one warm interpreter.

    That is not this one, since a fork of a process that has trained cannot.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lightning", "transformers.trainer"])
    forks = [context.Process(target=work, args=(rank, *args)) for rank in range(count)]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join(300)
        fork.kill()
        fork.join()
    return [fork.exitcode for fork in forks]


def killed_at(point, folder, job):
    """Runs the job in a fork, with SIGKILL before a change below the folder. False if it ended."""
    [status] = in_forks(1, _run_until, point, folder, job)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def _run_until(_, point, folder, job):
    changes = itertools.count()

    def watch(event, args):
        writes = event == "open" and args[2] & os.O_ACCMODE
        changes_name = event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
        is_below = (writes or changes_name) and (
            str(args[0]).startswith(str(folder)) or not os.path.isabs(str(args[0]))
        )
        if is_below and next(changes) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    job()


_watchers = []


@contextmanager
def watching(look):
    """Calls `look(event, args)` before each open, and each change to a name."""

    def hook(event, args):
        if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir") and active:
            active.clear()
            look(event, args)
            active.append(True)

    if not _watchers:  # An audit hook cannot be removed.
        _watchers.append(None)
        sys.addaudithook(lambda event, args: _watchers[0] and _watchers[0](event, args))
    active, _watchers[0] = [True], hook
    try:
        yield
    finally:
        _watchers[0] = None


def refusing(code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    return refuse


def join_group(rank, folder):
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
