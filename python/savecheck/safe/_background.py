"""Runs one save on a thread, and sees to it that a failure is not lost."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from ._errors import log

_unclaimed: list[BaseException] = []


class BackgroundSave:
    def __init__(self, what: str, save: Callable[[], None]) -> None:
        self._failure: BaseException | None = None
        self._over = threading.Event()
        # Not a daemon, so the interpreter waits for it before it exits.
        threading.Thread(
            target=self._run, args=(what, save), name="savecheck", daemon=False
        ).start()

    def _run(self, what: str, save: Callable[[], None]) -> None:
        try:
            save()
        except BaseException as failure:
            self._failure = failure
            _unclaimed.append(failure)
            log.error("the background save of %s failed: %s", what, failure)
        finally:
            self._over.set()

    def claim_failure(self) -> BaseException | None:
        """Waits for the end. The caller must raise what this returns."""
        self._over.wait()
        if self._failure in _unclaimed:
            _unclaimed.remove(self._failure)
        return self._failure


@atexit.register
def _fail_if_unclaimed() -> None:
    if not _unclaimed:
        return
    with suppress(OSError, ValueError):
        for failure in _unclaimed:
            traceback.print_exception(type(failure), failure, failure.__traceback__)
        sys.stdout.flush()
        sys.stderr.flush()
    # An exit handler has no other way to change the exit status.
    os._exit(1)
