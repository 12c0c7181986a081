"""`bulk.py FILES MIB` saves that many files with that many MiB in all, none of them alike."""

import os
import random
import sys

files, mebibytes = int(sys.argv[1]), float(sys.argv[2])
size = int(mebibytes * 2**20) // files
noise = random.Random(os.environ["SAVECHECK_VERSION"]).randbytes(min(size, 2**20) + 2**13)
os.chdir(os.environ["SAVECHECK_DIR"])
for shard in range(files):
    with open("tmp", "wb") as file:
        for block, start in enumerate(range(0, size, 2**20)):
            file.write(memoryview(noise)[shard + block :][: min(2**20, size - start)])
        file.flush()
        os.fsync(file.fileno())
    os.rename("tmp", f"shard{shard}")
