"""Sends requests at random moments, whether or not earlier ones have been answered.

A latency runs from the moment at which its request was due, so a stalled server cannot hide its stall.
The clients speak just enough of their protocols to cost less than the server.
"""

from __future__ import annotations

import re
import select
import socket
import struct
import time
from collections.abc import Callable

import numpy as np

from workloads import GRPC_PATH

DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Client:
    def __init__(self, address: str) -> None:
        self.answers: list[tuple[int, float]] = []  # A status, and a latency in seconds.
        self._address = address
        self._poller = select.epoll()
        self._sockets: dict[int, socket.socket] = {}
        self._unread: dict[int, bytes] = {}

    def send(self, due: float) -> None:
        raise NotImplementedError

    def _parse(self, link: socket.socket, unread: bytes) -> bytes:
        """Returns what is left."""
        raise NotImplementedError

    def run(self, rate: float, seconds: float, halfway: Callable[[], None] | None = None) -> None:
        gaps = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds))
        for index, due in enumerate((time.perf_counter() + np.cumsum(gaps)).tolist()):
            self._receive(0)
            while (wait := due - time.perf_counter()) > 0:
                self._receive(wait)
            self.send(due)
            if halfway and index == len(gaps) // 2:
                halfway()

    def await_answers(self, count: int, seconds: float = 60) -> None:
        """Those that come after the last request are the slowest, and must count."""
        deadline = time.perf_counter() + seconds
        while len(self.answers) < count and (wait := deadline - time.perf_counter()) > 0:
            self._receive(wait)

    def close(self) -> None:
        for link in self._sockets.values():
            link.close()
        self._poller.close()

    def _connect(self) -> socket.socket:
        host, port = self._address.split(":")
        link = socket.create_connection((host, int(port)))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._poller.register(link, select.EPOLLIN)
        self._sockets[link.fileno()], self._unread[link.fileno()] = link, b""
        return link

    def _receive(self, wait: float) -> None:
        if wait:
            select.select([self._poller], [], [], wait)  # epoll's own timeout is in whole milliseconds.
        for descriptor, _ in self._poller.poll(0):
            link = self._sockets[descriptor]
            chunk = link.recv(1 << 16)
            assert chunk, "the server closed a connection"
            self._unread[descriptor] = self._parse(link, self._unread[descriptor] + chunk)


class HttpClient(Client):
    """Opens another connection whenever all are busy."""

    def __init__(self, address: str, request: bytes) -> None:
        super().__init__(address)
        self._request = request
        self._idle = [self._connect() for _ in range(32)]
        self._due: dict[socket.socket, float] = {}

    def send(self, due: float) -> None:
        link = self._idle.pop() if self._idle else self._connect()
        self._due[link] = due
        link.sendall(self._request)

    def _parse(self, link: socket.socket, unread: bytes) -> bytes:
        head, ended, body = unread.partition(b"\r\n\r\n")
        if not ended or len(body) < int(CONTENT_LENGTH.findall(head)[0]):
            return unread
        self.answers.append((int(head[9:12]), time.perf_counter() - self._due[link]))
        self._idle.append(link)
        return b""


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


class GrpcClient(Client):
    """One connection, for small messages. A call that brought a message counts as status 200."""

    def __init__(self, address: str, message: bytes) -> None:
        super().__init__(address)
        fields = {":method": "POST", ":scheme": "http", ":path": GRPC_PATH, ":authority": address}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        # The first call adds each field to HPACK's table, and later ones name it by its place there.
        self._headers = b"".join(
            b"\x40%c%s%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items()
        )
        self._indexed = bytes(0x80 | 62 + place for place in reversed(range(len(fields))))
        self._message = message
        self._stream = -1
        self._due: dict[int, float] = {}
        self._with_message: set[int] = set()
        self._link = self._connect()
        window = frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        self._link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0) + window)

    def send(self, due: float) -> None:
        self._stream += 2
        self._due[self._stream] = due
        headers, self._headers = self._headers, self._indexed
        opening = frame(HEADERS, END_HEADERS, self._stream, headers)
        self._link.sendall(opening + frame(DATA, END_STREAM, self._stream, self._message))

    def _parse(self, link: socket.socket, unread: bytes) -> bytes:
        while len(unread) >= 9:
            length_and_kind, flags, stream = struct.unpack_from(">IBI", unread)
            end, kind = 9 + (length_and_kind >> 8), length_and_kind & 0xFF
            if len(unread) < end:
                break
            if kind == DATA and end > 9:
                self._with_message.add(stream)
            elif kind == HEADERS and flags & END_STREAM:
                status = 200 if stream in self._with_message else 500
                self.answers.append((status, time.perf_counter() - self._due.pop(stream)))
            elif kind in (SETTINGS, PING) and not flags & ACK:
                link.sendall(frame(kind, ACK, 0, unread[9:end] if kind == PING else b""))
            unread = unread[end:]
        return unread
