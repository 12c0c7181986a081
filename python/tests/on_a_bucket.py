"""Asserts how the safe saver works on the URL in SAVECHECK_DIR. `test_s3.py` runs it."""

import os
import re

import pytest
import s3fs

from savecheck import safe
from savecheck.safe import _key, _transfer

url, bucket = os.environ["SAVECHECK_DIR"], s3fs.S3FileSystem(use_listings_cache=False)
store = safe.Store(f"{url}/run/", keep=2, keep_best=1)


def save(step, loss):
    with store.save(step, loss=loss) as folder:
        (folder / "nested").mkdir()
        (folder / "nested/model").write_text(str(step))


def read(folder):
    return int((folder / "nested/model").read_text())


with pytest.raises(safe.NoCheckpointError):
    store.load(read)
with pytest.raises(safe.CheckpointError, match="there is no bucket misspelt"):
    safe.Store("s3://misspelt/run").load(read)

for step, loss in enumerate([3, 1, 4, 5, 6]):
    save(step, loss)
    if step == 0:
        store.pin(0)
assert [it.step for it in store.checkpoints()] == [4, 3, 1, 0]
assert (store.load(read), store.load_best(read), store.load(read, step=3)) == (4, 1, 3)
newest = str(store.checkpoints()[0].folder)
assert re.fullmatch(rf"{url}/run/000005-step-4\.[0-9a-f]{{16}}", newest)
assert bucket.isfile(f"{newest}.committed") and len(bucket.find(f"{url}/run")) == 4 * 3 + 1
assert safe.verify(newest) == []

# A copy on a disk is a store too.
bucket.get(f"{url}/run/", copy := f"{os.environ['TMPDIR']}/copy/", recursive=True)
assert safe.Store(copy).load(read) == 4

bucket.pipe(f"{newest}/nested/model", b"9")
assert [it.kind for it in safe.verify(newest)] == ["changed"]
with pytest.warns(safe.DamagedCheckpointWarning):
    assert store.load(read) == 3
bucket.pipe(f"{url}/other/checkpoint-5/model", b"1")
with pytest.raises(safe.ForeignCheckpointError):
    safe.Store(f"{url}/other").load(read)

_transfer.PART, large = 5 << 20, os.urandom(6 << 20)
with safe.atomic(f"{url}/model") as temp:
    temp.write_bytes(large)
with pytest.raises(LookupError), safe.atomic(f"{url}/model") as temp:
    temp.write_bytes(b"half")
    raise LookupError
with pytest.raises(safe.CheckpointError, match="only one object"), safe.atomic(f"{url}/folder/"):
    pass

request = _key.Key.request


def refusing_the_second_part(key, operation, **fields):
    if fields.get("PartNumber") == 2:
        raise PermissionError
    return request(key, operation, **fields)


_key.Key.request = refusing_the_second_part
with pytest.raises(PermissionError), safe.atomic(f"{url}/model") as temp:
    temp.write_bytes(large[::-1])
assert bucket.cat_file(f"{url}/model") == large
assert not bucket.list_multipart_uploads(url.split("/")[2])
