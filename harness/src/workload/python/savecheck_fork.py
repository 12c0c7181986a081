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
import random
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from savecheck_warmth import LateImports, libc, make_forks_cheap

CLONE_NEWNS = 0x20000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PR_SET_NO_NEW_PRIVS = 22, 2, 38
CAPABILITY_VERSION_3 = 0x20080522


def serve(
    channel: socket.socket, work: Callable[[], int], is_users: Callable[[str | None], bool]
) -> NoReturn:
    """Runs `work` in a fork for each order, until the channel closes."""
    late_imports = LateImports(is_users)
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
    _send(channel, {"ready": os.getpid()})
    while True:
        ready = select.select([channel.fileno(), woken], [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
            _report_exits(channel, children)
        if channel.fileno() in ready:
            order, fds = _receive(channel)
            if late_imports.adopt():
                make_forks_cheap(is_users)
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
                if status == 0:
                    late_imports.tell()
                _exit_as_a_program(status)
            children[child] = order["id"]
            for fd in fds:
                os.close(fd)


def _send(channel: socket.socket, notice: object) -> None:
    channel.send(json.dumps(notice).encode())


def _receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    fds = array.array("i")
    packet, attached, _, _ = channel.recvmsg(1 << 16, socket.CMSG_SPACE(8 * fds.itemsize))
    if not packet:
        os._exit(0)
    for _, _, data in attached:
        fds.frombytes(data)
    return json.loads(packet)["spawn"], list(fds)


def _report_exits(channel: socket.socket, children: dict[int, int]) -> None:
    for child in list(children):
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            _send(channel, {"exited": {"id": children.pop(child), "status": status}})


def _choose_next_pid(last: int) -> None:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/ns_last_pid", "wb", 0) as file:
        file.write(b"%d" % last)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter_trial(channel: socket.socket, order: dict[str, Any], received: list[int]) -> None:
    os.setpgid(0, 0)
    _send(channel, {"started": {"id": order["id"], "pid": os.getpid()}})
    channel.close()
    for slot, fd in zip(order["slots"], received):
        if slot == "namespace":
            _check(libc.setns(fd, CLONE_NEWNS))
        elif slot == "go":
            if not os.read(fd, 1):
                os._exit(1)
            _install_filter(order["filter"])
        else:
            os.dup2(fd, slot["fd"], inheritable=slot["fd"] <= 2)
        os.close(fd)
    if os.geteuid() != 0:
        header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION_3, 0))
        _check(libc.capset(header, bytes(24)))
    folder = order["folder"]
    os.chdir(folder if isinstance(folder, str) else bytes(folder))
    os.environ.update(order["env"])
    if int(os.environ.get("SAVECHECK_RANKS", 1)) > 1:
        _shuffle_heap()


def _shuffle_heap() -> None:
    """Gives this rank addresses of its own, as a fresh process has.

    Some formats store addresses, or sort by them. Forks would all write the same bytes, and no
    interleaving of their writes could do harm.
    """
    libc.malloc.restype = ctypes.c_void_p
    blocks = [libc.malloc(size) for size in range(8, 512, 16) for _ in range(32)]
    for block in random.Random(os.getpid()).sample(blocks, len(blocks) // 2):
        libc.free(ctypes.c_void_p(block))


def _install_filter(instructions: list[int]) -> None:
    code = array.array("Q", instructions)
    program = struct.pack("HP", len(code), code.buffer_info()[0])
    zero = ctypes.c_ulong(0)
    _check(libc.prctl(PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero))
    _check(libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program, zero, zero))


def _exit_as_a_program(status: int) -> NoReturn:
    """Does all of an interpreter's exit that can write a file, but not its slow teardown."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        gc.collect()
        files = [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
        for file in sorted(files, key=_depth):
            with contextlib.suppress(Exception):
                file.close()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        libc.fflush(None)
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
    channel = socket.socket(fileno=fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 16))
    os.dup2(0, fd, inheritable=False)
    os.dup2(0, fd + 1, inheritable=False)
    return channel
