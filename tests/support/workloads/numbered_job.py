"""A job with a file for each step, of which it keeps some: numbered_job.py FOLDER"""

import os
import sys
from pathlib import Path

FLAW = os.environ["FLAW"]
out = Path(sys.argv[1])


def checkpoints():
    as_number = None if FLAW.startswith("text") else lambda name: int(name[5:])
    return sorted((path.name for path in out.glob("step-*")), key=as_number)


def store(name, text):
    (out / "staged").write_text(text)
    (out / "staged").rename(out / name)


trusted = checkpoints()[:-1] if FLAW == "wary" else checkpoints()
done = int((out / trusted[-1]).read_text()) if trusted else 0
for step in range(done + 3, 13, 3):
    store(f"step-{step}", str(step))
    if FLAW == "copies":
        store(f"step-0{step}", str(step))
    for name in checkpoints()[:-2] if FLAW == "text-pruned" else []:
        (out / name).unlink()
store("total", "12")
