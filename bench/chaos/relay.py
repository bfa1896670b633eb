"""A loopback relay that stops carrying bytes. It makes a gRPC client stall in a way that its library will not."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass

from kit.server import HOST

from .http_client import SMALL_BUFFER, connect


@dataclass
class Relay:
    address: str
    stalled: int = 0  # Connections that have carried all that they may.


@contextlib.asynccontextmanager
async def stalling_relay(address: str, up: float = math.inf, down: float = math.inf) -> AsyncIterator[Relay]:
    """A connection carries `up` bytes to the server and `down` bytes back, and stays open."""
    writers: list[asyncio.StreamWriter] = []
    tasks: list[asyncio.Future] = []

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, left: float) -> None:
        with contextlib.suppress(OSError):
            while left > 0 and (data := await source.read(int(min(left, SMALL_BUFFER)))):
                left -= len(data)
                sink.write(data)
                await sink.drain()
        relay.stalled += left <= 0

    async def join(near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        far_reader, far = await connect(address, small_buffer=True)
        writers.append(far)
        await asyncio.gather(carry(near_reader, far, up), carry(far_reader, near, down))

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.append(writer)
        tasks.append(asyncio.ensure_future(join(reader, writer)))

    listener = await asyncio.start_server(accept, HOST, 0)
    relay = Relay(f"{HOST}:{listener.sockets[0].getsockname()[1]}")
    try:
        yield relay
    finally:
        listener.close()
        for task in tasks:
            task.cancel()
        for writer in writers:
            writer.transport.abort()
        await asyncio.gather(*tasks, return_exceptions=True)
