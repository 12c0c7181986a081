"""Tells savecheck how a wrapper or a launcher has started this process, and ends it."""

from __future__ import annotations

import json
import os
import signal
import sys

#: What a wrapper may catch, in order to do something about it. Any shell catches SIGINT.
NOTICES = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


def _words(pid: object, file: str) -> list[str]:
    with open(f"/proc/{pid}/{file}", "rb") as content:
        return [os.fsdecode(word) for word in content.read().split(b"\0")[:-1]]


def _status(pid: object) -> dict[str, str]:
    with open(f"/proc/{pid}/status") as lines:
        return {name: value.strip() for name, _, value in (it.partition(":") for it in lines)}


def _has_any(mask: str, signals: tuple[int, ...]) -> bool:
    return any(int(mask, 16) >> (number - 1) & 1 for number in signals)


def _is_a_launcher(argv: list[str], launchers: list[str]) -> bool:
    target = next((word for word in argv[1:] if not word.startswith("-")), "")
    return os.path.basename(target) in launchers


def _handles_signals(launchers: list[str]) -> bool:
    """Whether a wrapper above this process catches one, or has had it ignore one."""
    status = _status("self")
    if _has_any(status["SigIgn"], (signal.SIGTERM, signal.SIGINT)):
        return True
    # The first process of the run has the variable, and the one that started it does not.
    while status["PPid"] not in ("0", "1") and os.path.exists(f"/proc/{status['PPid']}/environ"):
        parent, status = status["PPid"], _status(status["PPid"])
        if not any(it.startswith("SAVECHECK_PROBE=") for it in _words(parent, "environ")):
            break
        passes_them_on = _is_a_launcher(_words(parent, "cmdline"), launchers)
        if not passes_them_on and _has_any(status["SigCgt"], NOTICES):
            return True
    return False


def tell(order: str) -> None:
    """Returns only in a launcher, or in a line of Python that a shell script uses."""
    folder, status, launchers = json.loads(order)
    argv = _words("self", "cmdline")
    if sys.argv[0] in ("", "-", "-c") or _is_a_launcher(argv, launchers):
        return
    start = {
        "argv": [sys.executable, *argv[1:]],
        "env": dict(entry.partition("=")[::2] for entry in _words("self", "environ")),
        "folder": os.getcwd(),
        "has_input": os.readlink("/proc/self/fd/0") != os.devnull,
        "has_signals_handled": _handles_signals(launchers),
    }
    with open(f"{folder}/{os.getpid()}", "x") as file:
        json.dump(start, file)
    os._exit(status)
