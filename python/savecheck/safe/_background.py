"""Runs saves on threads, and sees to it that a failure is not lost.

The saves belong to the process, not to the object that began them: two objects on one folder must
not overtake one another.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from ._errors import log

#: Those that are running, and those whose failure no one has been told of.
_open: list[BackgroundSave] = []


class BackgroundSave(threading.Thread):
    """`place` says where it writes, for `wait_for`."""

    def __init__(self, what: str, place: object, save: Callable[[], None]) -> None:
        # Not a daemon, so the interpreter waits for it before it exits.
        super().__init__(name="savecheck", daemon=False)
        self.place = place
        self.failure: BaseException | None = None
        self.over = threading.Event()
        self._what, self._save = what, save
        _open.append(self)
        try:
            self.start()
        except RuntimeError:
            _open.remove(self)
            raise

    def run(self) -> None:
        try:
            self._save()
            _open.remove(self)
        except BaseException as failure:
            self.failure = failure
            log.error("the background save of %s failed: %s", self._what, failure)
        finally:
            del self._save  # It holds a copy of the state.
            self.over.set()
        multiprocessing = sys.modules.get("multiprocessing")
        if self.failure and multiprocessing and multiprocessing.parent_process():
            # A child of `multiprocessing` waits for its threads, but runs no exit handlers.
            threading.main_thread().join()
            _fail_if_unclaimed()

    def claim_failure(self) -> BaseException | None:
        """Waits for the end. The caller must raise what this returns, which it does only once."""
        self.over.wait()
        with suppress(ValueError):
            _open.remove(self)
            return self.failure
        return None


def wait_for(is_awaited: Callable[[object], bool]) -> None:
    """Waits for the saves whose place is awaited, and raises the first failure."""
    saves = [save for save in _open.copy() if is_awaited(save.place)]
    # A writer may ask its own store something.
    if threading.current_thread() not in saves:
        for save in saves:
            if failure := save.claim_failure():
                raise failure


@atexit.register
def _fail_if_unclaimed() -> None:
    for save in _open.copy():
        save.over.wait()
    if not _open:
        return
    with suppress(OSError, ValueError):
        for failure in (save.failure for save in _open if save.failure):
            traceback.print_exception(type(failure), failure, failure.__traceback__)
        sys.stdout.flush()
        sys.stderr.flush()
    # An exit handler has no other way to change the exit status.
    os._exit(1)


if sys.platform != "win32":
    # A fork has none of the threads, and their failures are its parent's to report.
    os.register_at_fork(after_in_child=_open.clear)
