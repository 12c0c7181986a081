"""A job that syncs everything, but fills each step's folder under its final name."""

import os
import shutil
import sys
from pathlib import Path

out = Path(sys.argv[1])


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def store(path, text):
    staged = path.with_name("staged")
    staged.write_text(text)
    sync(staged)
    staged.rename(path)
    sync(path.parent)


found = sorted(out.glob("step-*"))
done = int((found[-1] / "weights").read_text()) if found else 0
for step in range(done + 1, 5):
    (out / f"step-{step}").mkdir()
    sync(out)
    store(out / f"step-{step}/weights", str(step))
    for old in sorted(out.glob("step-*"))[:-2]:
        shutil.rmtree(old)
store(out / "total", "4")
