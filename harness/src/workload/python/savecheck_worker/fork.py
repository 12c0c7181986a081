"""A warm worker: it forks for each order, so that imports are paid for once."""

from __future__ import annotations

import array
import atexit
import contextlib
import ctypes
import fcntl
import gc
import io
import json
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable

from savecheck_worker.addresses import give_own_addresses, use_up_free_memory
from savecheck_worker.lessons import Lessons
from savecheck_worker.sharing import Watch
from savecheck_worker.warmth import libc, make_forks_cheap, rehearse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

RESERVED_FDS = 16
CLONE_NEWNS = 0x20000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PR_SET_NO_NEW_PRIVS = 22, 2, 38
CAPABILITY_VERSION_3 = 0x20080522
# Looked up here, or every fork would do it.
setns, fflush = libc.setns, libc.fflush
#: The base of every file object. Testing for it is far cheaper than for the abstract `io.IOBase`.
FILE = io.IOBase.__base__ or io.IOBase


def serve(
    channel: socket.socket,
    work: Callable[[], int],
    is_users: Callable[[str | None], bool],
    watch: Watch,
) -> NoReturn:
    """Runs `work` in a fork for each order, until the channel closes."""
    rehearse()
    lessons = Lessons(is_users)
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    sys.stdout.flush()
    sys.stderr.flush()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    make_forks_cheap(is_users)
    children: dict[int, int] = {}

    def learn() -> None:
        if lessons.has_news():
            with watch.watching():
                took_memory = lessons.adopt()
            channel.send(watch.report())
            if took_memory:
                make_forks_cheap(is_users)

    # A library may read its rank as it is imported, which savecheck must hear of before it asks
    # this worker for ranks again. So after ranks it learns as the last one ends, and not later.
    has_ranks = False
    channel.send(watch.report())
    channel.send(b'{"ready":%d}' % os.getpid())
    while True:
        ready = select.select([channel.fileno(), woken], [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
            for child, status in _ended(children):
                name = children.pop(child)
                if has_ranks and not children:
                    learn()
                channel.send(b'{"exited":{"id":%d,"status":%d}}' % (name, status))
        if channel.fileno() in ready:
            order, fds = _receive(channel)
            has_ranks = order["rank"] is not None and "RANK" not in os.environ
            if not has_ranks:
                learn()
            if order["rank"] is not None:
                use_up_free_memory()
            # Each fork would otherwise copy every page that the collector walks.
            gc.freeze()
            if order["last_pid"] is not None:
                _choose_next_pid(order["last_pid"])
            child = os.fork()
            if child == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.close(woken)
                os.close(waker)
                _enter_trial(channel, order, fds)
                status = work()
                lessons.tell(succeeded=status == 0)
                _exit_as_a_program(status)
            children[child] = order["id"]
            for fd in fds:
                os.close(fd)


def _receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    fds = array.array("i")
    packet, attached, _, _ = channel.recvmsg(1 << 16, socket.CMSG_SPACE(16 * fds.itemsize))
    if not packet:
        os._exit(0)
    for _, _, data in attached:
        fds.frombytes(data)
    order = json.loads(packet)["spawn"]
    env = dict(order["env"])
    order["rank"] = int(env["SAVECHECK_RANK"]) if env.get("SAVECHECK_RANKS", "1") != "1" else None
    return order, list(fds)


def _ended(children: dict[int, int]) -> list[tuple[int, int]]:
    """Each with its status."""
    looks = (os.waitpid(child, os.WNOHANG) for child in children)
    return [(child, status) for child, status in looks if child]


def _choose_next_pid(last: int) -> None:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/ns_last_pid", "wb", 0) as file:
        file.write(b"%d" % last)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter_trial(channel: socket.socket, order: dict[str, Any], received: list[int]) -> None:
    os.setpgid(0, 0)
    channel.send(b'{"started":{"id":%d,"pid":%d}}' % (order["id"], os.getpid()))
    channel.close()
    for slot, fd in zip(order["slots"], received):
        if slot == "namespace":
            _check(setns(fd, CLONE_NEWNS))
        elif slot == "go":
            if not os.read(fd, 1):
                os._exit(1)
            _install_filter(order["filter"])
        else:
            os.dup2(fd, slot["fd"], inheritable=slot["fd"] <= 2)
        os.close(fd)
    if os.geteuid() != 0 and not order["privileged"]:
        header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION_3, 0))
        _check(libc.capset(header, bytes(24)))
    folder = order["folder"]
    os.chdir(folder if isinstance(folder, str) else bytes(folder))
    for name, value in order["env"]:
        os.environ[name] = value
    if order["rank"] is not None:
        give_own_addresses(order["rank"])


def _install_filter(instructions: list[int]) -> None:
    code = array.array("Q", instructions)
    program = struct.pack("HP", len(code), code.buffer_info()[0])
    zero = ctypes.c_ulong(0)
    _check(libc.prctl(PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero))
    _check(libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program, zero, zero))


def _exit_as_a_program(status: int) -> NoReturn:
    """Does all of an interpreter's exit that can write a file, but not its slow teardown."""
    try:
        if "threading" in sys.modules:
            sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        # What only the script's own variables hold is finalised, such as a database's connection.
        sys.modules.pop("__main__", None)
        gc.collect()
        files = [item for item in gc.get_objects() if issubclass(type(item), FILE)]
        for file in sorted(files, key=_depth):
            with contextlib.suppress(Exception):
                file.close()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        fflush(None)
        os._exit(status)


def _depth(file: io.IOBase) -> int:
    """A wrapper must be closed before the file that it writes to."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, (io.BufferedWriter, io.BufferedRandom)):
        return 2
    return 3 if isinstance(file, io.FileIO) else 1


def take_channel(fd: int) -> socket.socket:
    """Moves the channel aside, and keeps the numbers that a fork's descriptors get occupied."""
    channel = socket.socket(fileno=fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, RESERVED_FDS))
    for number in range(fd, RESERVED_FDS):
        os.dup2(0, number, inheritable=False)
    return channel
