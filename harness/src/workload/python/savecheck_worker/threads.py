"""Rival saves as threads of one process. Each enters its own mount, so savecheck can hold it."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
FIRST_MOUNT_FD = 6


def race(saves: list[Callable[[], None]], under_test: Path) -> None:
    """The first runs in this thread. The process succeeds if any of them does."""
    libc, folder, succeeded = ctypes.CDLL(None, use_errno=True), os.getcwd(), []

    def attempt(save: Callable[[], None]) -> None:
        # The schedule holds each thread at this lookup, so it decides who takes a mutex first.
        os.access(under_test / ".savecheck-turn", os.F_OK)
        try:
            save()
            succeeded.append(True)
        except Exception:
            traceback.print_exc()

    def rival(mount: int, save: Callable[[], None]) -> None:
        if libc.unshare(CLONE_FS) or libc.setns(mount, CLONE_NEWNS):
            print(f"a thread cannot enter its mount: {os.strerror(ctypes.get_errno())}", flush=True)
            os._exit(1)
        os.chdir(folder)
        attempt(save)

    rivals = enumerate(saves[1:], FIRST_MOUNT_FD)
    threads = [threading.Thread(target=rival, args=arguments) for arguments in rivals]
    for thread in threads:
        thread.start()
    attempt(saves[0])
    for thread in threads:
        thread.join()
    if not succeeded:
        sys.exit(1)
