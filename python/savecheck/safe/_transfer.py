"""Moves files to and from a bucket. An object appears whole or not at all."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ._errors import log
from ._key import Key
from ._parallel import run_all

PART = 16 << 20
_MOST_PARTS = 10_000
_MOST_DELETES = 1000


def upload(target: Key, source: Path) -> None:
    size = source.stat().st_size
    if size <= PART:
        target.write_bytes(source.read_bytes())
        return
    # Nothing else would ever end what a killed writer of this key has left.
    abort_uploads(target.parent, lambda name: name == target.name)
    begun = target.request("create_multipart_upload", Key=target.key)
    own = {"Key": target.key, "UploadId": begun["UploadId"]}
    length, parts = max(PART, -(-size // _MOST_PARTS)), []

    def send(number: int) -> None:
        with source.open("rb") as file:
            file.seek((number - 1) * length)
            sent = target.request("upload_part", PartNumber=number, Body=file.read(length), **own)
        parts.append({"PartNumber": number, "ETag": sent["ETag"]})

    try:
        run_all((partial(send, 1 + index) for index in range(-(-size // length))), threaded=True)
        parts.sort(key=lambda part: part["PartNumber"])
        target.request("complete_multipart_upload", MultipartUpload={"Parts": parts}, **own)
    except BaseException:
        with suppress(OSError):
            target.request("abort_multipart_upload", **own)
        raise


def download(source: Key, target: Path) -> bool:
    """False if there is no such object."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.request("head_object", Key=source.key)
        with source.filesystem() as filesystem:
            filesystem.get_file(str(source), os.fspath(target))
    except FileNotFoundError:
        target.unlink(missing_ok=True)
        return False
    return True


def _uploads(folder: Key, prefix: str) -> Iterator[list[Any]]:
    after: dict[str, str] = {}
    while True:
        page = folder.request("list_multipart_uploads", Prefix=prefix, **after)
        yield [each for each in page.get("Uploads", []) if each["Key"].startswith(folder.prefix)]
        if not page.get("IsTruncated"):
            return
        after = {"KeyMarker": page["NextKeyMarker"], "UploadIdMarker": page["NextUploadIdMarker"]}


def uploads_below(folder: Key) -> list[Any]:
    found = [each for page in _uploads(folder, folder.prefix) for each in page]
    # MinIO takes a prefix for a whole key.
    return found or next(_uploads(folder, ""))


def abort_uploads(folder: Key, is_chosen: Callable[[str], object] = lambda _: True) -> None:
    """A policy may forbid that, which is no reason to fail a save."""
    try:
        for each in uploads_below(folder):
            if is_chosen(each["Key"].removeprefix(folder.prefix)):
                with suppress(FileNotFoundError):
                    own = {"Key": each["Key"], "UploadId": each["UploadId"]}
                    folder.request("abort_multipart_upload", **own)
    except OSError as error:
        log.warning("could not abort the unfinished uploads in %s: %s", folder, error)


def delete_below(folder: Key) -> None:
    keys = [{"Key": each["Key"]} for each in folder.objects().values()]
    for start in range(0, len(keys), _MOST_DELETES):
        batch = {"Objects": keys[start : start + _MOST_DELETES], "Quiet": True}
        for refusal in folder.request("delete_objects", Delete=batch).get("Errors", []):
            raise OSError(errno.EACCES, refusal.get("Message", "refused"), refusal["Key"])
