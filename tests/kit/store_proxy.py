"""A loopback proxy before the test's own store, which records requests and breaks those that a test picks."""

from __future__ import annotations

import contextlib
import http.client
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from kit.server import HOST
from kit.waiting import PATIENCE


@dataclass
class Exchange:
    """An answer on its way to the server under test. A fault changes it."""

    key: str  # Empty for a listing.
    status: int
    headers: dict[str, str]
    body: bytes
    ending: str = "whole"  # Or "cut" or "stall", both after half of the body.

    def fail(self, status: int, code: str) -> None:
        self.status, self.headers = status, {}
        self.body = f"<Error><Code>{code}</Code><Message>As the test asked.</Message></Error>".encode()


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(
        self,
        target: str,
        tls: ssl.SSLContext | None = None,
        target_tls: ssl.SSLContext | None = None,
        slashes_before_key: int = 2,
    ) -> None:
        super().__init__((HOST, 0), Forwarder)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.target, self.target_tls, self.slashes_before_key = target, target_tls, slashes_before_key
        self.listing_query = ""  # Is added to each listing's. A signature would not cover it.
        self.authorizations: set[str | None] = set()
        self.address = f"{HOST}:{self.server_port}"
        self.fault: Callable[[Exchange], object] = lambda _: None
        self.downloads: list[str] = []
        self.listings = 0
        self.stalled = threading.Event()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def end(self, key_end: str, ending: str) -> None:
        """From now on, downloads of the keys with that end stop halfway."""
        self.fault = lambda each: each.key.endswith(key_end) and setattr(each, "ending", ending)

    def mend(self) -> None:
        self.fault = lambda _: None

    def server_close(self) -> None:
        self.closing.set()
        self.shutdown()
        super().server_close()


class Forwarder(BaseHTTPRequestHandler):
    server: Proxy

    def do_GET(self) -> None:
        proxy = self.server
        key = "/".join(unquote(urlsplit(self.path).path).split("/")[proxy.slashes_before_key :])
        path = self.path if key else self.path + proxy.listing_query
        proxy.authorizations.add(self.headers["Authorization"])
        if proxy.target_tls:
            store = http.client.HTTPSConnection(proxy.target, timeout=PATIENCE, context=proxy.target_tls)
        else:
            store = http.client.HTTPConnection(proxy.target, timeout=PATIENCE)
        with contextlib.closing(store):
            store.request("GET", path, headers=dict(self.headers))  # The signature covers Host.
            answer = store.getresponse()
            headers = {name.lower(): value for name, value in answer.headers.items()}
            exchange = Exchange(key, answer.status, headers, answer.read())
        if key:
            proxy.downloads.append(key)
        else:
            proxy.listings += 1
        proxy.fault(exchange)
        with contextlib.suppress(OSError):
            self.send_response_only(exchange.status)
            exchange.headers.pop("transfer-encoding", None)
            own = {"content-length": str(len(exchange.body)), "connection": "close"}
            for name, value in {**exchange.headers, **own}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(exchange.body[: None if exchange.ending == "whole" else len(exchange.body) // 2])
        if exchange.ending == "stall":
            proxy.stalled.set()
            proxy.closing.wait()
