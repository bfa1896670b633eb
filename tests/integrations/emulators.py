"""fake-gcs-server and Azurite on loopback, just enough of a client to fill them, and a source of tokens."""

from __future__ import annotations

import base64
import contextlib
import hmac
import json
import os
import socket
import ssl
import threading
import time
import uuid
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

import requests

from kit.server import HOST, free_ports
from kit.store_proxy import Proxy
from kit.waiting import PATIENCE, until
from production.programs import Daemon, self_signed

ACCOUNT = "team"
KEY = base64.b64encode(b"the key of the tests' own account").decode()
# No SDK may look for credentials or a metadata server, or take the settings of whoever runs the tests.
SEALED = {
    **{name: "" for name in os.environ if name.startswith(("AZURE_", "GOOGLE_", "IDENTITY_", "TRITON_"))},
    "METADATA_SERVER_DETECTION": "none",
    "NO_PROXY": HOST,
    "NODE_OPTIONS": f"--require={json.dumps(str(Path(__file__).with_name('only-loopback.cjs')))}",
}


class Emulator:
    """Speaks TLS. Servers under test reach it through `proxy()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate, self.key = self_signed(folder)
        [self.port] = free_ports(1)
        self.url = f"https://{HOST}:{self.port}"
        self.session = requests.Session()
        self.session.trust_env, self.session.verify = False, str(self.certificate)

    @contextlib.contextmanager
    def running(self):
        env = {
            **SEALED,
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}",
        }
        with Daemon(self.argv(), self.folder / "log", self.url, env=env, cwd=self.folder) as daemon:

            def listens():
                assert daemon.process.poll() is None, daemon.log()
                with socket.socket() as probe:
                    return probe.connect_ex((HOST, self.port)) == 0

            until(listens, 6 * PATIENCE, "the emulator to start", interval=0.05)
            yield self

    def proxy(self, tls=False) -> Proxy:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        trust = ssl.create_default_context(cafile=self.certificate)
        proxy = Proxy(f"{HOST}:{self.port}", context if tls else None, trust, self.slashes_before_key)
        proxy.url = f"{'https' if tls else 'http'}://{proxy.address}"
        return proxy

    def new_bucket(self, files, public=False) -> str:
        bucket = uuid.uuid4().hex
        self.create(bucket, public)
        self.put_all(bucket, files)
        return bucket

    def put_all(self, bucket, files) -> None:
        for key, content in files.items():
            self.put(bucket, key, content if isinstance(content, bytes) else content.encode())


class Gcs(Emulator):
    """It checks no credentials."""

    slashes_before_key = 6
    small_pages = "&maxResults=2"
    mount_variable = "TRITON_GCS_MOUNT_DIRECTORY"

    def argv(self):
        tls = [f"-cert-location={self.certificate}", f"-private-key-location={self.key}"]
        return ["fake-gcs-server", "-backend=memory", f"-host={HOST}", f"-port={self.port}", *tls]

    def address(self, bucket, path="models"):
        return f"gs://{bucket}/{path}"

    def env(self, url):
        # Over TLS, the SDK would search for credentials if no key were named.
        absent_key = str(self.folder / "absent.json")
        return {
            **SEALED,
            "CLOUD_STORAGE_EMULATOR_ENDPOINT": url,
            "GOOGLE_APPLICATION_CREDENTIALS": absent_key,
        }

    def create(self, bucket, public):
        self.session.post(f"{self.url}/storage/v1/b", json={"name": bucket}).raise_for_status()

    def put(self, bucket, key, content, **params):
        params |= {"uploadType": "media", "name": key}
        url = f"{self.url}/upload/storage/v1/b/{bucket}/o"
        self.session.post(url, params=params, data=content).raise_for_status()

    def delete(self, bucket, key):
        self.session.delete(f"{self.url}/storage/v1/b/{bucket}/o/{quote(key, safe='')}").raise_for_status()


class Azurite(Emulator):
    slashes_before_key = 3
    small_pages = "&maxresults=2"
    mount_variable = "TRITON_AZURE_MOUNT_DIRECTORY"

    def argv(self):
        return [
            *[
                "azurite-blob",
                "--disableTelemetry",
                "--inMemoryPersistence",
                "--skipApiVersionCheck",
                "--silent",
            ],
            *("--oauth", "basic", "--cert", self.certificate, "--key", self.key),
            *("--blobHost", HOST, "--blobPort", self.port),
        ]

    def address(self, bucket, path="models"):
        return f"as://{ACCOUNT}/{bucket}/{path}"

    def env(self, url):
        return {**SEALED, "AZURE_STORAGE_SERVICE_ENDPOINT": f"{url}/{ACCOUNT}", "AZURE_STORAGE_KEY": KEY}

    def create(self, bucket, public):
        self._send("PUT", bucket, restype=True, **({"blob-public-access": "container"} if public else {}))

    def put(self, bucket, key, content, **headers):
        self._send("PUT", f"{bucket}/{key}", content, **{"blob-type": "BlockBlob"}, **headers)

    def delete(self, bucket, key):
        self._send("DELETE", f"{bucket}/{key}")

    def _send(self, method, path, content=b"", restype=False, **own):
        own |= {"date": formatdate(usegmt=True), "version": "2021-12-02"}
        headers = {f"x-ms-{name}": value for name, value in sorted(own.items())}
        path = f"/{ACCOUNT}/{quote(path)}"
        lines = [method, "", "", str(len(content) or ""), *[""] * 8]
        lines += [f"{name}:{value}" for name, value in headers.items()]
        lines += [f"/{ACCOUNT}{path}", *["restype:container"] * restype]
        signature = hmac.digest(base64.b64decode(KEY), "\n".join(lines).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
        url = self.url + path + "?restype=container" * restype
        self.session.request(method, url, data=content, headers=headers).raise_for_status()


class TokenIssuer(ThreadingHTTPServer):
    """Stands in for Google's token exchange, and for the identity endpoint of an Azure App Service."""

    def __init__(self) -> None:
        super().__init__((HOST, 0), TokenHandler)
        self.url = f"http://{HOST}:{self.server_port}/token"
        self.requests: list[str] = []
        self.refuses = False
        now = int(time.time())
        claims = {"iss": "https://sts.windows.net/test/", "aud": "https://storage.azure.com"}
        parts = [
            {"alg": "none", "typ": "JWT"},
            {**claims, "nbf": now - 60, "iat": now - 60, "exp": now + 3600},
        ]
        encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().strip("=") for part in parts]
        self.token = ".".join([*encoded, "signature"])
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class TokenHandler(BaseHTTPRequestHandler):
    server: TokenIssuer

    def do_GET(self) -> None:
        form = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        self.server.requests.append(unquote(self.path + form))
        grant = {"access_token": self.server.token, "expires_in": 3600, "expires_on": int(time.time()) + 3600}
        refusal = {"error": "invalid_grant", "error_description": KEY}
        body = json.dumps(refusal if self.server.refuses else {**grant, "resource": "storage"}).encode()
        self.send_response_only(400 if self.server.refuses else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET
