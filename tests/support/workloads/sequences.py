"""Generated sequences of calls, many of them wrong on purpose.

As a program, `sequences.py FOLDER FIRST COUNT` makes each sequence in a subfolder, and prints
every call with its result. As a workload, its save has the sequence $SEED around its own calls.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat
import sys
import zlib

libc = ctypes.CDLL(None, use_errno=True)
SLOTS = [100, 101, 102, 103]
NAMES = ["a", "a", "a", "b", "b", "d", "d/a", "d/e", "l"]
ODD_NAMES = ["", ".", "d/", "a/", "d/../b", "a/x", "l/a", "x/a", "n" * 256]
MODES = [os.O_RDWR, os.O_RDWR, os.O_WRONLY, os.O_RDONLY]
FLAGS = [os.O_TRUNC, os.O_EXCL, os.O_APPEND, os.O_DSYNC, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH]
SIZES = [0, 1, 100, 4096, 5000]
#: Later times come from the clock, so only whether they are later is compared.
LONG_AGO = 10**6


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def open_as(slot, path, flags):
    fd = os.open(path, flags, 0o644)
    os.dup2(fd, slot)
    os.close(fd)


def shown(status):
    size = None if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_nlink)
    return oct(status.st_mode), size, min(status.st_mtime, LONG_AGO)


def summed(data):
    return len(data), zlib.crc32(data)


def splice(fd, data):
    reader, writer = os.pipe()
    os.write(writer, data)
    os.close(writer)
    try:
        return checked(libc.splice(reader, None, fd, None, ctypes.c_size_t(8192), 0))
    finally:
        os.close(reader)


def send(target, source, offset, size):
    # A file that is sent to itself grows meanwhile, and any count is right.
    status = [os.fstat(fd) for fd in (target, source) if fd in SLOTS]
    return (len(status) == 2 and os.path.samestat(*status)) or os.sendfile(
        target, source, offset, size
    )


def store(fd, data):
    with mmap.mmap(fd, 1) as view:
        view[0] = 255 - view[0]
        view.flush()
    # Filesystems differ in when such a store changes the file's time.
    os.utime(fd, (5, 5))


def allocate(fd, mode, offset, length):
    checked(libc.fallocate(fd, mode, ctypes.c_long(offset), ctypes.c_long(length)))
    os.utime(fd, (5, 5))


def rename(source, target, flags):
    return checked(libc.renameat2(-100, source.encode(), -100, target.encode(), flags))


def listed(fd):
    records = ctypes.create_string_buffer(4096)
    length = checked(libc.getdents64(fd, records, 4096))
    os.lseek(fd, 0, os.SEEK_SET)
    return length


def seek(fd, offset, whence):
    # A position in a folder means something else on each filesystem.
    return stat.S_ISDIR(os.fstat(fd).st_mode) or os.lseek(fd, offset, whence)


def generated(rng):
    """A function and its arguments."""
    pick = rng.choice
    fd, other = (pick(SLOTS * 10 + [-1, 99]) for _ in range(2))
    path, second = (pick(NAMES * 5 + ODD_NAMES) for _ in range(2))
    size, offset = pick(SIZES), pick(SIZES * 4 + [-1])
    data = bytes([rng.randrange(1, 256)]) * size
    flags = pick(MODES) | sum(flag for flag in FLAGS if rng.random() < 0.12)
    flags |= 0 if flags & os.O_DIRECTORY else pick([0, os.O_CREAT, os.O_CREAT])
    calls = {
        "open": (open_as, pick(SLOTS), path, flags),
        "open again": (open_as, pick(SLOTS), pick("ab"), pick(MODES) | os.O_CREAT),
        "open folder": (open_as, pick(SLOTS), pick(".d"), os.O_RDONLY),
        "tmpfile": (open_as, pick(SLOTS), pick([".", path]), os.O_TMPFILE | pick(MODES)),
        "close": (os.close, fd),
        "dup2": (os.dup2, fd, pick(SLOTS)),
        "close_range": (lambda fd: checked(libc.syscall(436, fd, fd, 0)), pick(SLOTS)),
        "write": (os.write, fd, data),
        "pwrite": (os.pwrite, fd, data, offset),
        "writev": (os.writev, fd, [data, b"", b"end"]),
        "read": (lambda *args: summed(os.read(*args)), fd, size),
        "pread": (lambda *args: summed(os.pread(*args)), fd, size, offset),
        "seek": (seek, fd, offset, pick([os.SEEK_SET, os.SEEK_CUR, os.SEEK_END, 9])),
        "sendfile": (send, fd, other, pick([None, offset]), size),
        "splice": (splice, fd, data),
        "store": (store, fd, data),
        "ftruncate": (os.ftruncate, fd, offset),
        "truncate": (os.truncate, path, offset),
        "allocate": (allocate, fd, pick([0, 0, 1, 2, 3, 1 << 20]), offset, size),
        "sync": (pick([os.fsync, os.fdatasync]), max(fd, 99)),
        "syncfs": (lambda fd: checked(libc.syncfs(fd)), pick([-1, 99])),
        "flock": (fcntl.flock, max(fd, 99), pick([1, 2, 8, 0]) | fcntl.LOCK_NB),
        "mkdir": (os.mkdir, pick(["d", path])),
        "rmdir": (os.rmdir, path),
        "unlink": (os.unlink, path),
        "rename": (rename, path, second, pick([0, 0, 0, 1, 2, 3, 64])),
        "link": (os.link, path, second),
        "symlink": (os.symlink, path, pick(["l", second])),
        "readlink": (os.readlink, pick(["l", path])),
        "stat": (lambda path: shown(os.stat(path)), path),
        "lstat": (lambda path: shown(os.lstat(path)), path),
        "fstat": (lambda fd: shown(os.fstat(fd)), fd),
        "access": (os.access, path, pick([os.F_OK, os.R_OK, os.X_OK])),
        "list": (lambda path: sorted(os.listdir(path)), path),
        "getdents": (listed, fd),
        "chmod": (os.chmod, pick([path, fd]), pick([0o700, 0o755])),
        "utime": (lambda it, time: os.utime(it, (time, time)), pick([path, fd]), size),
    }
    name = pick([*calls, "open", "open", "open again", "write", "pwrite", "fstat"])
    return name, *calls[name]


def perform(seed, length):
    rng, lines = random.Random(seed), []
    os.makedirs("d", 0o755, exist_ok=True)
    for slot, name in zip(SLOTS, ["a", "b", "d/a", "a"]):
        open_as(slot, name, rng.choice(MODES) | os.O_CREAT)
    for _ in range(length):
        name, function, *arguments = generated(rng)
        try:
            result = function(*arguments)
        except OSError as error:
            result = errno.errorcode.get(error.errno)
        except ValueError:
            result = "refused by Python"
        arguments = [len(each) if isinstance(each, bytes) else each for each in arguments]
        lines.append(f"{seed} {name} {str(arguments)[:70]} = {result}")
    return lines


def state(version):
    return bytes([version]) * 6000


def save(state, dir):
    seed = int(os.environ["SEED"])
    rng = random.Random(seed)
    os.chdir(dir)
    name = rng.choice(["model", "a", "a", "b"])
    open_as(SLOTS[0], name, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    for half in (state[:3000], state[3000:]):
        os.write(SLOTS[0], half)
    if rng.random() < 0.5:
        os.fsync(SLOTS[0])
    os.rename(name, "model")
    rng.choice([os.close, lambda fd: os.dup2(0, fd), lambda fd: os.closerange(fd, fd + 1)])(100)
    perform(seed, 12)


def load(dir):
    return (dir / "model").read_bytes()


if __name__ == "__main__":
    top, first, count = os.path.abspath(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    os.umask(0o022)
    for seed in range(first, first + count):
        os.makedirs(f"{top}/{seed}", 0o755)
        os.chdir(f"{top}/{seed}")
        print(*perform(seed, 50), sep="\n")
        os.closerange(SLOTS[0], SLOTS[-1] + 1)
