"""A saver, and as a program a job, that is sound on a bucket but for the habits in HABITS.

It makes its requests itself, unsigned, and so needs no client.
"""

import hashlib
import json
import os
import re
import sys
import uuid
from urllib.error import HTTPError
from urllib.request import Request, urlopen

has = set(os.environ.get("HABITS", "").split()).__contains__


def send(method, url, body=None, headers=None):
    endpoint = "http://bucket.invalid" if has("own-endpoint") else os.environ["AWS_ENDPOINT_URL"]
    with urlopen(Request(url.replace("s3:/", endpoint), body, headers or {}, method=method)) as it:
        return it.read()


def listed(url):
    bucket, prefix = url.removeprefix("s3://").split("/", 1)
    keys, after = [], ""
    while True:
        page = send("GET", f"s3://{bucket}?list-type=2&prefix={prefix}{after}").decode()
        keys += [f"s3://{bucket}/{key}" for key in re.findall("<Key>(.*?)<", page)]
        token = re.search("<NextContinuationToken>(.*?)<", page)
        if not token or has("one-page"):
            return keys
        after = f"&continuation-token={token[1]}"


def put_in_parts(url, body):
    upload = re.search("<UploadId>(.*?)<", send("POST", f"{url}?uploads", b"").decode())[1]
    own, parts = f"{url}?uploadId={upload}", ""
    try:
        for number, part in enumerate([body[: 5 << 20], body[5 << 20 :]], 1):
            send("PUT", f"{own}&partNumber={number}", part)
            tag = hashlib.md5(part).hexdigest()
            parts += f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"
    finally:
        if number == 2 and (has("always-completes") or not sys.exc_info()[0]):
            send(
                "POST", own, f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            )


def state(version):
    size = 6 << 20 if has("in-parts") else 900
    return {"model": bytes([version]) * size, "optimizer": bytes([version + 100]) * 900}


def save(state, dir):
    folder = "only" if has("one-prefix") else uuid.uuid4().hex
    for name, body in state.items():
        put = put_in_parts if len(body) > 900 else lambda url, body: send("PUT", url, body)
        put(f"{dir}/{folder}/{name}", hashlib.sha256(body).digest() + body)
    if has("tags"):
        send("GET", f"{dir}/{folder}/model?tagging")
    if has("deletes-first"):
        send("DELETE", f"{dir}/latest")
    send("PUT", f"{dir}/latest", folder.encode())


def load(dir):
    assert os.environ["AWS_ACCESS_KEY_ID"] != "real" and "AWS_PROFILE" not in os.environ
    folder = send("GET", f"{dir}/latest").decode()
    parts = {key.rpartition("/")[2]: send("GET", key) for key in listed(f"{dir}/{folder}/")}
    assert has("one-page") or len(parts) == 2
    assert all(hashlib.sha256(part[32:]).digest() == part[:32] for part in parts.values())
    return {name: part[32:] for name, part in parts.items()}


def train(url):
    found = listed(f"{url}/step-")
    done, weight = json.loads(send("GET", found[-1])) if found else (0, 0.0)
    for step in range(done + 1, 9):
        weight = weight / 2 + step
        if step % 2 == 0:
            try:
                send("PUT", f"{url}/step-{step}", json.dumps([step, weight]).encode())
            except HTTPError:
                if not has("only-logs"):
                    raise
            send("DELETE", f"{url}/step-{step - 2}")
    send("PUT", f"{url}/final", json.dumps(weight).encode())


if __name__ == "__main__":
    train(sys.argv[1])
