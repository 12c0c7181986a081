"""A key in an S3 bucket, with as much of `Path` as the saver uses.

It has no `__fspath__`, so a call that is meant for a disk refuses it. s3fs gives the client, with
the user's own settings. Its file methods are not used: they cache listings, and hide some errors.
"""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from ._errors import CheckpointError

SCHEME = "s3://"


def _filesystem() -> Any:
    try:
        import fsspec

        return fsspec.filesystem("s3")
    except ImportError as error:
        raise CheckpointError("an s3:// URL needs s3fs: pip install 'savecheck[s3]'") from error


@dataclass(frozen=True)
class Key:
    bucket: str
    #: With no slash at either end. It is empty for the bucket itself.
    key: str

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str | os.PathLike[str]) -> Key:
        return Key(self.bucket, self.prefix + os.fspath(name))

    @property
    def prefix(self) -> str:
        """How the keys below it begin."""
        return f"{self.key}/" if self.key else ""

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Key:
        return Key(self.bucket, self.key.rpartition("/")[0])

    @property
    def parents(self) -> tuple[Key, ...]:
        return ()

    def with_name(self, name: str) -> Key:
        return self.parent / name

    @contextmanager
    def filesystem(self) -> Iterator[Any]:
        """Every failure comes out as an `OSError`, but a missing bucket not as a missing file."""
        filesystem = _filesystem()
        filesystem.invalidate_cache()
        try:
            yield filesystem
        except OSError as error:
            answer = getattr(error.__cause__, "response", None) or {}
            if answer.get("Error", {}).get("Code") == "NoSuchBucket":
                raise CheckpointError(f"there is no bucket {self.bucket}") from error
            raise
        except Exception as error:
            raise OSError(errno.EIO, f"{type(error).__name__}: {error}", str(self)) from error
        finally:
            filesystem.invalidate_cache()

    def request(self, operation: str, **fields: Any) -> Any:
        with self.filesystem() as filesystem:
            return filesystem.call_s3(operation, Bucket=self.bucket, **fields)

    def pages(self, **fields: Any) -> Iterator[Any]:
        """The listing of what is below it."""
        while True:
            yield (page := self.request("list_objects_v2", Prefix=self.prefix, **fields))
            if not page["IsTruncated"]:
                return
            fields["ContinuationToken"] = page["NextContinuationToken"]

    def objects(self) -> dict[str, Any]:
        """All that are below it, by their names from there."""
        found = (each for page in self.pages() for each in page.get("Contents", []))
        return {each["Key"].removeprefix(self.prefix): each for each in found}

    def names(self) -> list[str]:
        found = set()
        for page in self.pages(Delimiter="/"):
            found |= {each["Key"] for each in page.get("Contents", [])}
            found |= {each["Prefix"][:-1] for each in page.get("CommonPrefixes", [])}
        return sorted(key.removeprefix(self.prefix) for key in found if key != self.prefix)

    def stat(self) -> os.stat_result:
        """Only the type and the size are set."""
        try:
            if not self.key:
                raise FileNotFoundError
            mode, size = stat.S_IFREG, self.request("head_object", Key=self.key)["ContentLength"]
        except FileNotFoundError:
            if not any(page.get("Contents") for page in self.pages(MaxKeys=1)):
                raise self._missing() from None
            mode, size = stat.S_IFDIR, 0
        return os.stat_result((mode, 0, 0, 1, 0, 0, size, 0, 0, 0))

    def _missing(self) -> OSError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    def read_bytes(self) -> bytes:
        try:
            with self.filesystem() as filesystem:
                return bytes(filesystem.cat_file(str(self)))
        except FileNotFoundError:
            raise self._missing() from None

    def open(self, mode: str) -> BinaryIO:
        """For a small object, and only to read it."""
        assert mode == "rb"
        return io.BytesIO(self.read_bytes())

    def write_bytes(self, data: bytes) -> None:
        self.request("put_object", Key=self.key, Body=data)

    def unlink(self, missing_ok: bool = True) -> None:
        self.request("delete_object", Key=self.key)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder is there for as long as a key is below it."""

    def rename(self, _: object) -> Key:
        raise OSError(errno.ENOTSUP, "a bucket has no rename", str(self))
