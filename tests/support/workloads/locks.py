"""Writers share one temp name, guarded as $LOCK says."""

import fcntl
import os
import struct
import time

LOCK = os.environ["LOCK"]


def state(version):
    return bytes([version]) * 3000


def create_exclusively(path):
    while True:
        try:
            return open(path, "x")
        except FileExistsError:
            time.sleep(0.002)


def save(state, dir):
    lock = create_exclusively(dir / "lock") if LOCK == "O_EXCL" else (dir / "lock").open("a")
    if LOCK == "flock":
        fcntl.flock(lock, fcntl.LOCK_EX)
    elif LOCK == "fcntl":
        fcntl.lockf(lock, fcntl.LOCK_EX)
    elif LOCK == "ofd":
        fcntl.fcntl(lock, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
    elif LOCK == "disjoint-ranges":
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, state[0])
    with open(dir / "tmp", "wb", 0) as file:
        file.write(state[:1000])
        file.write(state[1000:])
    os.rename(dir / "tmp", dir / "model")
    if LOCK == "O_EXCL":
        os.unlink(dir / "lock")


def load(dir):
    return (dir / "model").read_bytes()
