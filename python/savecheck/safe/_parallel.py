"""Runs tasks on threads. `concurrent.futures` refuses work once the interpreter starts to exit,
which is when the last background save of a job is still running."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

Task = Callable[[], object]

_MAX_THREADS = 16


def run_all(tasks: Iterable[Task], *, threaded: bool) -> None:
    """Starts the tasks in order. After a failure it starts no more, and raises that failure."""
    queue = deque(tasks)
    failures: list[BaseException] = []

    def work() -> None:
        while not failures:
            try:
                task = queue.popleft()
            except IndexError:
                return
            try:
                task()
            except BaseException as failure:
                failures.append(failure)

    # Twice the cores, because some threads only wait for the disk.
    wanted = min(2 * (os.cpu_count() or 1), _MAX_THREADS, len(queue)) if threaded else 1
    helpers = []
    with suppress(RuntimeError):  # No more threads to be had: this one does the rest.
        for _ in range(wanted - 1):
            helper = threading.Thread(target=work, name="savecheck-io")
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
