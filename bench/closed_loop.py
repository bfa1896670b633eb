"""Clients that each send a request, read its answer and send the next. All share one thread and bare sockets."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterator


def raw_request(path: str, content_type: str, body: bytes, headers: dict[str, str] | None = None) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def rate(address: str, requests: Iterator[bytes], clients: int, seconds: float) -> float:
    """
    Answers a second. The time runs until the last answer is in: wrk would drop the batch that is under way, which
    for a slow model is much of a short round.
    """
    host, port = address.split(":")

    async def client(deadline: float) -> int:
        reader, writer = await asyncio.open_connection(host, int(port))
        answered = 0
        while time.perf_counter() < deadline:
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"(?i)\ncontent-length: *(\d+)", head)[0]))
            assert head.startswith(b"HTTP/1.1 200"), head + body
            answered += 1
        writer.close()
        return answered

    async def together() -> float:
        start = time.perf_counter()
        counts = await asyncio.gather(*(client(start + seconds) for _ in range(clients)))
        return sum(counts) / (time.perf_counter() - start)

    return asyncio.run(asyncio.wait_for(together(), seconds + 120))
