"""A checksummed temp-and-rename saver that takes the road to durability named by $ROAD."""

import contextlib
import ctypes
import hashlib
import mmap
import os
import tempfile

ROAD = os.environ["ROAD"]
libc = ctypes.CDLL(None, use_errno=True)


def state(version):
    return bytes([version]) * 9000


def write_all(fd, data):
    while data:
        data = data[os.write(fd, data) :]


def write_mapped(fd, data):
    os.posix_fallocate(fd, 0, len(data))
    with mmap.mmap(fd, len(data)) as mapping:
        mapping[:] = data
        if ROAD == "msync":
            mapping.flush()


def fsync_until_it_works(fd):
    for _ in range(3):
        with contextlib.suppress(OSError):
            return os.fsync(fd)
    raise OSError("fsync keeps failing")


def syncfs(path):
    if libc.syncfs(os.open(path, os.O_RDONLY)):
        raise OSError("syncfs failed")


def save(state, dir):
    data = hashlib.sha256(state).digest() + state
    temp = tempfile.mktemp(dir=dir)
    flags = {"O_SYNC": os.O_SYNC, "O_DSYNC": os.O_DSYNC}.get(ROAD, 0)
    fd = os.open(temp, os.O_RDWR | os.O_CREAT | os.O_EXCL | flags)
    if ROAD == "sync-too-early":
        os.sync()
    if ROAD == "O_SYNC-on-another-descriptor":
        os.open(temp, os.O_WRONLY | os.O_SYNC)
    write = {"msync": write_mapped, "munmap": write_mapped, "one-write": os.write}
    write.get(ROAD, write_all)(fd, data)
    whole, wait_and_write = ctypes.c_long(0), 7
    {
        "fsync": lambda: os.fsync(fd),
        "one-write": lambda: os.fsync(fd),
        "fsync-retried": lambda: fsync_until_it_works(fd),
        "fsync-of-the-folder": lambda: os.fsync(os.open(dir, os.O_RDONLY)),
        "fdatasync": lambda: os.fdatasync(fd),
        "sync": os.sync,
        "syncfs": lambda: syncfs(dir),
        "syncfs-elsewhere": lambda: syncfs("/dev"),
        "sync_file_range": lambda: libc.sync_file_range(fd, whole, whole, wait_and_write),
    }.get(ROAD, lambda: None)()
    if ROAD == "close-ignored":
        libc.close(fd)
    else:
        os.close(fd)
    os.rename(temp, dir / "model")
    os.fsync(os.open(dir, os.O_RDONLY))


def load(dir):
    data = (dir / "model").read_bytes()
    if hashlib.sha256(data[32:]).digest() != data[:32]:
        raise ValueError("bad checksum")
    return data[32:]
