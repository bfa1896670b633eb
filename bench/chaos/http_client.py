"""Sends jobs on one HTTP connection. It is written by hand, to pipeline requests and to read at any pace."""

from __future__ import annotations

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

import numpy as np

from kit.wire import Wire

from .jobs import DROPPED, IN_STREAM, Error, Job

Pace = Callable[[], Awaitable[None]]  # Awaited before each answer is read.
Headers = dict[str, str]
SMALL_BUFFER = 1 << 16


async def connect(
    address: str, small_buffer: bool = False
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """With a small buffer, what is not read stays in the server and not in the kernel."""
    host, port = address.split(":")
    reader, writer = await asyncio.open_connection(host, int(port))
    if small_buffer:
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_BUFFER)
    return reader, writer


async def over_http(
    address: str, jobs: list[Job], binary: bool = True, pipelined: bool = False, pace: Pace | None = None
) -> None:
    requests = [(job, step) for job in jobs for step in range(job.requests)]
    writer = None
    try:
        reader, writer = await connect(address, small_buffer=pace is not None)
        for batch in [requests] if pipelined else [[request] for request in requests]:
            for request in batch:
                writer.write(_encode(*request, binary, is_last=request is requests[-1]))
            for job, step in batch:
                await _receive(reader, job, step, pace)
        if extra := await reader.read(200):
            jobs[-1].answers.reject("doubled", f"{extra!r} came after the last response")
    except (OSError, asyncio.IncompleteReadError) as error:
        for job in jobs:
            job.break_off(Error(DROPPED, f"the connection ended: {type(error).__name__}"))
    finally:
        if writer:
            writer.transport.abort()


def _encode(job: Job, step: int, binary: bool, is_last: bool) -> bytes:
    request_id, values, parameters = job.send(step)
    headers = ["Connection: close"] if is_last else []
    tensor = {"name": "X", "datatype": "INT32", "shape": [1, values.size]}
    route, data = "infer", b""
    if job.model.decoupled:
        route, document = "generate_stream", {"X": values.tolist()}
    elif binary:
        data = values.tobytes()
        tensor["parameters"] = {"binary_data_size": len(data)}
        document = {"inputs": [tensor], "parameters": {**parameters, "binary_data_output": True}}
    else:
        document = {"inputs": [{**tensor, "data": values.tolist()}], "parameters": parameters}
    text = json.dumps({"id": request_id, **document}).encode()
    if data:
        headers.append(f"Inference-Header-Content-Length: {len(text)}")
    headers.append(f"Content-Length: {len(text) + len(data)}")
    return Wire.head("POST", f"/v2/models/{job.model.name}/{route}", *headers) + text + data


async def _receive(reader: asyncio.StreamReader, job: Job, step: int, pace: Pace | None) -> None:
    if pace:
        await pace()
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.lower().split(": ", 1) for line in lines)
    if headers.get("content-type", "").startswith("text/event-stream"):
        async for event in _events(_body(reader, headers)):
            if "error" in event:
                job.errors.append(Error(IN_STREAM, event["error"]))
            else:
                _accept(job, step, event, np.array(event["Y"], np.int32))
            if pace:
                await pace()
    else:
        body = b"".join([chunk async for chunk in _body(reader, headers)])
        length = int(headers.get("inference-header-content-length", len(body)))
        document = json.loads(body[:length])
        if (status := first.split()[1]) != "200":
            job.errors.append(Error(status, document["error"]))
        elif length < len(body):
            _accept(job, step, document, np.frombuffer(body[length:], np.int32))
        else:
            _accept(job, step, document, np.array(document["outputs"][0]["data"], np.int32))
    job.end_request()


def _accept(job: Job, step: int, document: dict, values: np.ndarray) -> None:
    if document.get("id") != job.request_id(step):
        job.answers.reject("misordered", f"the response to {document.get('id')} came in its place")
    job.answer(values)


async def _body(reader: asyncio.StreamReader, headers: Headers) -> AsyncIterator[bytes]:
    if headers.get("transfer-encoding") != "chunked":
        yield await reader.readexactly(int(headers["content-length"]))
        return
    while size := int(await reader.readuntil(b"\r\n"), 16):
        for start in range(0, size, SMALL_BUFFER):  # One chunk may hold many events.
            yield await reader.readexactly(min(SMALL_BUFFER, size - start))
        await reader.readexactly(2)
    await reader.readexactly(2)


async def _events(chunks: AsyncIterator[bytes]) -> AsyncIterator[dict]:
    rest = b""
    async for chunk in chunks:
        *events, rest = (rest + chunk).split(b"\n\n")
        for event in events:
            yield json.loads(event.removeprefix(b"data: "))
    if rest:
        raise ValueError(f"the stream ended in the middle of an event: {rest[:80]!r}")
