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

    def __init__(self, target: str, tls: ssl.SSLContext | None = None) -> None:
        super().__init__((HOST, 0), Forwarder)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.target = target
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
        key = unquote(urlsplit(self.path).path).split("/", 2)[2]
        with contextlib.closing(http.client.HTTPConnection(proxy.target, timeout=PATIENCE)) as store:
            store.request("GET", self.path, headers=dict(self.headers))  # The signature covers Host.
            answer = store.getresponse()
            exchange = Exchange(key, answer.status, dict(answer.headers), answer.read())
        if key:
            proxy.downloads.append(key)
        else:
            proxy.listings += 1
        proxy.fault(exchange)
        with contextlib.suppress(OSError):
            self.send_response_only(exchange.status)
            exchange.headers.pop("Transfer-Encoding", None)
            own = {"Content-Length": str(len(exchange.body)), "Connection": "close"}
            for name, value in {**exchange.headers, **own}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(exchange.body[: None if exchange.ending == "whole" else len(exchange.body) // 2])
        if exchange.ending == "stall":
            proxy.stalled.set()
            proxy.closing.wait()
