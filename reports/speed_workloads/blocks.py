"""`blocks.py SIZE BLOCK` prints SIZE bytes that depend on the version, BLOCK in each call."""

import os
import random
import sys

MIB = 2**20
size, block = int(sys.argv[1]), int(sys.argv[2])
noise = memoryview(random.Random(os.environ["SAVECHECK_VERSION"]).randbytes(MIB + 2**13))
for nth, start in enumerate(range(0, size, MIB)):
    # Each MiB starts elsewhere in the noise, so that no two are alike.
    part = noise[nth:][: min(MIB, size - start)]
    for at in range(0, len(part), block):
        os.write(1, part[at : at + block])
