"""Kills a process at random moments as it saves to a store on MinIO, and loads: kills.py [COUNT]"""

from __future__ import annotations

import os
import random
import signal
import sys
import time
from multiprocessing.pool import Pool
from pathlib import Path
from typing import NoReturn

import s3fs  # noqa: F401  So that no fork has to import it.
from real_server import BUCKET, client, minio

from savecheck import safe
from savecheck.safe import _transfer

URL = f"s3://{BUCKET}/store"
# The least that a bucket takes, so that a small state has an upload in parts too.
_transfer.PART = 5 << 20


def files(step: int) -> dict[str, bytes]:
    size = _transfer.PART // 8 + 9 if step % 3 == 0 else 999
    return {"model": step.to_bytes(8, "big") * size, "nested/step": b"%d" % step}


def save(step: int) -> None:
    with safe.Store(URL, keep=2).save(step) as folder:
        (folder / "nested").mkdir()
        for name, content in files(step).items():
            (folder / name).write_bytes(content)


def read(folder: Path) -> int:
    step = int((folder / "nested/step").read_bytes())
    assert all((folder / name).read_bytes() == it for name, it in files(step).items())
    return step


def save_for_ever(step: int, acks: int) -> NoReturn:
    try:
        while True:
            save(step := step + 1)
            os.write(acks, b".")
    finally:
        os._exit(1)


def newest() -> int:
    return safe.Store(URL).load(read)


def timed_save(step: int) -> float:
    began = time.monotonic()
    save(step)
    return time.monotonic() - began


def main(count: int, loader: Pool) -> None:
    """The client of s3fs does not survive a fork, so only `loader` has one."""
    step, unfinished, unacknowledged, s3 = 3, 0, 0, client()
    longest = 2 * min(loader.map(timed_save, [0, step]))
    for _ in range(count):
        heard, acks = os.pipe()
        if not (child := os.fork()):
            save_for_ever(step, acks)
        os.close(acks)
        with open(heard, "rb", buffering=0) as pipe:
            assert pipe.read(1), "a save after a kill has failed"
            time.sleep(random.uniform(0, longest))
            os.kill(child, signal.SIGKILL)
            assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
            promised = step + 1 + len(pipe.read())
        step = loader.apply(newest)
        assert step in (promised, promised + 1), (step, promised)
        unacknowledged += step > promised
        unfinished += bool(s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads"))
    loader.apply(save, [step + 1])
    left = s3.list_objects_v2(Bucket=BUCKET)["Contents"]
    uploads = s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
    print(f"{count} kills, {unacknowledged} after a commit, {unfinished} with an unfinished upload")
    print(f"after one more save: {len(left)} objects and {len(uploads)} unfinished uploads")
    assert len(left) == 2 * 4 and not uploads, [each["Key"] for each in left + uploads]


if __name__ == "__main__":
    with minio(), Pool(1) as other:
        main(int(sys.argv[1]) if sys.argv[1:] else 300, other)
