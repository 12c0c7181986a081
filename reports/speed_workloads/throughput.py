"""`throughput.py FOLDER LOG` appends to LOG the seconds that each kind of I/O takes in FOLDER."""

import json
import os
import sys
import time

MEBIBYTES, COMMITS = 32, 2000


def write() -> None:
    with open("large", "wb", 0) as file:
        for _ in range(MEBIBYTES):
            file.write(block)


def read() -> None:
    with open("large", "rb", 0) as file:
        while file.readinto(block):
            pass


def commit() -> None:
    for _ in range(COMMITS):
        fd = os.open("tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.write(fd, os.environ.get("SAVECHECK_VERSION", "0").encode())
        os.fsync(fd)
        os.close(fd)
        os.rename("tmp", "small")


block = bytearray(os.urandom(2**20))
seconds = {}
os.chdir(sys.argv[1])
for work in write, read, commit:
    started = time.perf_counter()
    work()
    seconds[work.__name__] = time.perf_counter() - started
os.unlink("large")
with open(sys.argv[2], "a") as log:
    print(json.dumps(seconds), file=log)
