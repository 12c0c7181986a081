"""A tokenizers BPE model loads with merges missing, and no error, after a failed save."""

import json
import resource
import tempfile
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.models import BPE

# Every way to split a run of letters is a merge, so `merges.txt` is the longer file.
merges = [("a" * left, "a" * right) for left in range(1, 20) for right in range(1, 20)]
model = BPE({"a" * length: length - 1 for length in range(1, 40)}, merges)
with tempfile.TemporaryDirectory() as folder:
    files = model.save(folder)
    lines = Path(files[1]).read_bytes().splitlines(keepends=True)
    # The kernel now refuses the end of `merges.txt`, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (sum(map(len, lines[:200])), resource.RLIM_INFINITY))
    try:
        model.save(folder)
    except Exception as error:
        print(f"The save fails: {error}")
    loaded = json.loads(Tokenizer(BPE.from_file(*files)).to_str())["model"]["merges"]
assert len(loaded) < len(merges)
print(f"Reproduced: {len(loaded)} of {len(merges)} merges load.")
