"""`throughput.py FOLDER LOG` appends to LOG the seconds that each kind of I/O takes in FOLDER."""

import json
import os
import sys
import time

MEBIBYTES = 32


def write() -> None:
    with open("large", "wb", 0) as file:
        for _ in range(MEBIBYTES):
            file.write(block)


def read() -> None:
    with open("large", "rb", 0) as file:
        while file.readinto(block):
            pass


block = bytearray(os.urandom(2**20))
seconds = {}
os.chdir(sys.argv[1])
for work in write, read:
    started = time.perf_counter()
    work()
    seconds[work.__name__] = time.perf_counter() - started
os.unlink("large")
with open("small", "w") as small:
    small.write(os.environ.get("SAVECHECK_VERSION", "0"))
with open(sys.argv[2], "a") as log:
    print(json.dumps(seconds), file=log)
