"""Sends generated sequences of requests to MinIO and to savecheck's bucket, and compares answers.

sequences.py [COUNT]; `minio` must be on the PATH, and SAVECHECK_BIN names the command.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from random import Random
from typing import Any

from botocore.exceptions import ClientError
from real_server import BUCKET, client, minio

ROOT = Path(__file__).resolve().parents[2]
LENGTH = 30
KEYS = ["a", "b.pt", "d/a", "d/b", "d/e/f", "d-e", "e/step=1 é+%", "e/x"]
BODIES = [b"", b"x", b"weights" * 50, bytes(range(256)) * 40]
LARGE = bytes(5 << 20)
#: What a client can go by. Times, owners, tokens and ids are a server's own.
COMPARED = {
    *("Body", "ETag", "ContentLength", "ContentRange", "ContentType", "Metadata", "Size", "Key"),
    *("Contents", "CommonPrefixes", "Deleted", "Errors", "Parts", "PartNumber", "Uploads"),
    *("CopyObjectResult", "CopyPartResult", "Pages"),
}


def essence(answer: Any) -> Any:
    if isinstance(answer, list):
        return list(map(essence, answer))
    if not isinstance(answer, dict):
        return zlib.crc32(answer.read()) if hasattr(answer, "read") else answer
    whole = ("Metadata", "CommonPrefixes")
    own = {name: it for name, it in answer.items() if name in COMPARED and it}
    return {name: it if name in whole else essence(it) for name, it in own.items()}


class Sequence:
    def __init__(self, s3: Any, seed: int) -> None:
        self.s3, self.random, self.prefix = s3, Random(seed), f"checkpoint/{seed}/"
        self.tags = ['"0123456789abcdef0123456789abcdef"']
        self.uploads: list[tuple[dict[str, str], dict[int, str]]] = []

    def key(self) -> str:
        return self.prefix + self.random.choice(KEYS)

    def maybe(self, **fields: Any) -> dict[str, Any]:
        return fields if self.random.random() < 0.3 else {}

    def condition(self, *choices: dict[str, str]) -> dict[str, Any]:
        return self.maybe(**self.random.choice(choices))

    def request(self) -> tuple[str, dict[str, Any]]:
        random, tag = self.random, self.random.choice(self.tags[-4:])
        first = random.choice([0, 1, 300, 20_000])
        span = random.choice([f"{first}-", f"{first}-{first + 99}", f"-{first + 1}"])
        algorithm = random.choice(["CRC32", "SHA1", "SHA256"])
        put = {"Key": self.key(), "Body": random.choice(BODIES)}
        put |= self.maybe(Metadata={"step": str(first)}) | self.maybe(ContentType="text/plain")
        put |= self.maybe(ChecksumAlgorithm=algorithm)
        put |= self.condition({"IfMatch": tag}, {"IfNoneMatch": "*"})
        get = {"Key": self.key(), **self.condition({"IfMatch": tag}, {"IfNoneMatch": tag})}
        listing = {"Prefix": self.prefix + random.choice(["", "d", "d/", "e/", "z"])}
        listing |= self.maybe(Delimiter="/") | self.maybe(MaxKeys=random.randint(1, 3))
        copy = {"Key": self.key(), "CopySource": {"Bucket": BUCKET, "Key": self.key()}}
        batch = [{"Key": key} for key in sorted({self.key(), self.key()})]
        choices: list[tuple[str, dict[str, Any]]] = [
            *[("put_object", put)] * 5,
            ("get_object", get),
            ("get_object", {"Key": self.key(), "Range": f"bytes={span}"}),
            ("head_object", get),
            ("list_objects_v2", listing),
            ("list_objects", listing),
            ("copy_object", copy | self.maybe(MetadataDirective="REPLACE")),
            ("delete_object", {"Key": self.key()}),
            ("delete_objects", {"Delete": {"Objects": batch}}),
            ("create_multipart_upload", {"Key": self.key(), **self.maybe(Metadata={"a": "b"})}),
        ]
        for own, parts in self.uploads[-1:]:
            body = LARGE if random.random() < 0.2 else random.choice(BODIES[1:])
            named = [{"PartNumber": number, "ETag": it} for number, it in sorted(parts.items())]
            complete = {**own, "MultipartUpload": {"Parts": named}, **self.maybe(IfNoneMatch="*")}
            choices += [
                ("upload_part", {**own, "PartNumber": random.randint(1, 2), "Body": body})
            ] * 6
            choices += [("complete_multipart_upload", complete)] * 4 * bool(parts)
            choices += [("abort_multipart_upload", dict(own)), ("list_parts", dict(own))]
        return random.choice(choices)

    def send(self, operation: str, fields: dict[str, Any]) -> Any:
        if operation.startswith("list_objects"):
            pages = self.s3.get_paginator(operation).paginate(Bucket=BUCKET, **fields)
            # A server may end with an empty page, as MinIO does at times.
            return {"Pages": list(filter(essence, pages))}
        if operation == "put_object" and "IfMatch" in fields:
            # Amazon refuses this where there is no object. MinIO puts one.
            self.s3.head_object(Bucket=BUCKET, Key=fields["Key"])
        answer = getattr(self.s3, operation)(Bucket=BUCKET, **fields)
        if answer.get("ContentRange") == "bytes 0--1/0":
            del answer["ContentRange"]  # MinIO's, for the end of an empty object.
        if operation == "create_multipart_upload":
            self.uploads.append(({"Key": fields["Key"], "UploadId": answer["UploadId"]}, {}))
        elif operation == "upload_part":
            self.uploads[-1][1][fields["PartNumber"]] = answer["ETag"]
        elif operation.endswith("multipart_upload"):
            self.uploads.pop()
        elif operation == "put_object":
            self.tags.append(answer["ETag"])
        return answer

    def step(self) -> list[Any]:
        operation, fields = self.request()
        try:
            answer = essence(self.send(operation, fields))
        except ClientError as error:
            answer = error.response["Error"]["Code"]
        return [operation, answer, str({name: it for name, it in fields.items() if name != "Body"})]


def answers(count: int) -> list[Any]:
    s3 = client()
    sequences = (Sequence(s3, seed) for seed in range(count))
    return [[sequence.step() for _ in range(LENGTH)] for sequence in sequences]


def of_savecheck(count: int) -> Any:
    """The requests are those of a setup command, and nothing is checked after it."""
    command = os.environ.get("SAVECHECK_BIN", ROOT / "target/debug/savecheck")
    with tempfile.TemporaryDirectory() as folder:
        setup = shlex.join([sys.executable, os.path.abspath(__file__), str(count), "answers.json"])
        flags = ["--model=s3", "--allow-write=.", "--timeout=3000", "--save=false", "--load=false"]
        ran = subprocess.run(
            [command, "run", *flags, "--setup", setup], cwd=folder, capture_output=True
        )
        file = Path(folder, "answers.json")
        return json.loads(file.read_text()) if file.exists() else sys.exit(ran.stderr.decode())


def main(count: int) -> int:
    with minio():
        real = answers(count)
    kinds: Counter[str] = Counter()
    for seed, pair in enumerate(zip(real, of_savecheck(count))):
        for (operation, right, fields), (_, own, _) in zip(*pair):
            kinds["differ" if own != right else "errors" if isinstance(own, str) else "others"] += 1
            if own != right:
                print(f"{seed}: {operation} {fields}\n  MinIO: {right}\n  savecheck: {own}")
                break
    print(f"{count} sequences:", dict(kinds))
    return bool(kinds["differ"])


if __name__ == "__main__":
    wanted = int(sys.argv[1]) if sys.argv[1:] else 200
    if sys.argv[2:]:
        Path(sys.argv[2]).write_text(json.dumps(answers(wanted)))
    else:
        sys.exit(main(wanted))
