"""A real S3 server on loopback, and just enough of a client to fill it."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import requests

from kit.server import HOST, free_ports
from kit.waiting import PATIENCE, until

KEY_ID = "test-key-id"
SECRET = "test-secret-that-no-log-may-show"
REGION = "us-east-1"


class Store:
    def __init__(self, port: int) -> None:
        self.address = f"{HOST}:{port}"
        # For every process that reads the store. With these, an AWS SDK asks no other host for anything.
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def new_bucket(self) -> Bucket:
        bucket = Bucket(self, f"bucket-{uuid.uuid4().hex[:8]}")
        self.send("PUT", bucket.name).raise_for_status()
        return bucket

    def send(self, method: str, path: str, body: bytes = b"", query: str = "") -> requests.Response:
        """A request with Signature Version 4."""
        path, now = f"/{quote(path)}", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {"host": self.address, "x-amz-content-sha256": sha256(body), "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
        lines = [method, path, query, *(f"{k}:{v}" for k, v in headers.items()), "", names, sha256(body)]
        text = "\n".join(["AWS4-HMAC-SHA256", now, scope, sha256("\n".join(lines).encode())])
        signature = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        url = f"http://{self.address}{path}?{query}"
        return requests.request(method, url, data=body, headers=headers, timeout=PATIENCE)

    def is_ready(self) -> bool:
        with contextlib.suppress(requests.ConnectionError):
            return self.send("GET", "").ok
        return False


class Bucket:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self.env = store.env

    def url(self, path: str = "models", address: str | None = None) -> str:
        """For --model-repository."""
        return f"s3://{address or self.store.address}/{self.name}/{path}"

    def put(self, key: str, content: bytes | str = b"") -> None:
        body = content.encode() if isinstance(content, str) else content
        self.store.send("PUT", f"{self.name}/{key}", body).raise_for_status()

    def put_all(self, contents: dict[str, bytes | str]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.put, contents, contents.values()))

    def upload(self, folder: Path, path: str = "models") -> None:
        """Copies the files of a local repository."""
        files = (file for file in folder.rglob("*") if file.is_file())
        self.put_all({f"{path}/{file.relative_to(folder)}": file.read_bytes() for file in files})

    def make_public(self) -> None:
        rule = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:ListBucket", "s3:GetObject"],
            "Resource": [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.store.send("PUT", self.name, policy.encode(), "policy=").raise_for_status()

    def delete(self, *keys: str) -> None:
        for key in keys:
            self.store.send("DELETE", f"{self.name}/{key}").raise_for_status()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def running_store(folder: Path) -> Iterator[Store]:
    program = shutil.which("minio")
    assert program, "minio is not on PATH. Install conda-forge's minio-server."
    [port] = free_ports(1)
    env = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_DRIVE_SYNC": "off",
        "MINIO_CI_CD": "on",  # Otherwise it sets gigabytes aside for buffers.
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    argv = [program, "server", "--quiet", f"--address={HOST}:{port}", str(folder / "data")]
    with (folder / "minio.log").open("w") as log:
        process = subprocess.Popen(argv, env=env, stdout=log, stderr=subprocess.STDOUT)
    try:
        store = Store(port)
        until(lambda: process.poll() is not None or store.is_ready(), what="minio to start", interval=0.05)
        assert process.poll() is None, (folder / "minio.log").read_text()
        yield store
    finally:
        process.kill()
        process.wait()
