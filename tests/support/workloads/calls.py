"""A temp-and-rename saver that moves its bytes with the calls named by $CALLS."""

import ctypes
import mmap
import os
import subprocess
import tempfile
import threading

CALLS = os.environ["CALLS"]


def state(version):
    return bytes(range(version, version + 100)) * 1500


def move(fd, data, source):
    """Writes the start of `data`, which `source` also has at its position."""
    if CALLS == "writev":
        return os.writev(fd, [data[:10], b"", data[10:5000], data[5000:]])
    if CALLS == "sendfile":
        return os.sendfile(fd, source, None, len(data))
    if CALLS == "copy_file_range":
        return os.copy_file_range(source, fd, len(data))
    if CALLS == "child":
        subprocess.run(["cat"], stdin=source, stdout=fd, check=True)
        return len(data)
    if CALLS == "thread":
        counts = []
        thread = threading.Thread(target=lambda: counts.append(os.write(fd, data)))
        thread.start()
        thread.join()
        return counts[0]
    if CALLS == "mapping-left-open":
        os.posix_fallocate(fd, 0, len(data))
        mapping = mmap.mmap(fd, len(data))
        mapping[:] = data
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapping))
        return len(data)
    return os.write(os.dup(fd), data)


def save(state, dir):
    folder = os.open(dir, os.O_RDONLY)
    name = f"tmp.{os.getpid()}"
    if CALLS == "O_TMPFILE":
        fd = os.open(".", os.O_TMPFILE | os.O_RDWR, dir_fd=folder)
    else:
        fd = os.open(f"../{dir.name}/./{name}", os.O_CREAT | os.O_RDWR, dir_fd=folder)
    with tempfile.TemporaryFile() as source:
        source.write(state)
        source.flush()
        os.lseek(source.fileno(), 0, os.SEEK_SET)
        while state:
            state = state[move(fd, state, source.fileno()) :]
    if CALLS == "O_TMPFILE":
        os.link(f"/proc/self/fd/{fd}", name, dst_dir_fd=folder, follow_symlinks=True)
    os.rename(name, "model", src_dir_fd=folder, dst_dir_fd=folder)


def load(dir):
    return (dir / "model").read_bytes()
