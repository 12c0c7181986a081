"""A MinIO server of this process's own, on the loopback, and a relay that refuses some requests."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import boto3

BUCKET = "savecheck"
KEY, SECRET = "conformance", "made-up-for-a-test"
_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def client() -> Any:
    return boto3.Session().client("s3")


@contextmanager
def minio() -> Iterator[int]:
    """Points this process and its children at it, and gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_REGION="us-east-1")
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    own = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    own |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with tempfile.TemporaryDirectory() as folder:
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
        server = subprocess.Popen(command, env=os.environ | own, stdout=subprocess.DEVNULL)
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            client().create_bucket(Bucket=BUCKET)
            yield port
        finally:
            server.kill()
            server.wait()


def _copy(source: socket.socket, target: socket.socket, refused: bytes | None) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            if refused and re.match(refused, data):
                head = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
                source.sendall(head % len(_DENIED) + _DENIED)
                while source.recv(1 << 16):
                    pass
                break
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def refusing(port: int, request_line: bytes) -> dict[str, str]:
    """The variables for a process whose requests get a 403 if they match this pattern."""
    listener = socket.create_server(("127.0.0.1", 0))

    def relay() -> None:
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for ends in ((near, far, request_line), (far, near, None)):
                threading.Thread(target=_copy, args=ends, daemon=True).start()

    threading.Thread(target=relay, daemon=True).start()
    return os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"}
