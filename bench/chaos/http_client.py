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
    address: str,
    jobs: list[Job],
    binary: bool = True,
    pipelined: bool = False,
    pace: Pace | None = None,
    chat: bool = False,
    streamed: bool = True,
) -> None:
    """`chat` and `streamed` choose the route to a language model."""
    requests = [(job, step) for job in jobs for step in range(job.requests)]
    writer = None
    try:
        reader, writer = await connect(address, small_buffer=pace is not None)
        for batch in [requests] if pipelined else [[request] for request in requests]:
            for job, step in batch:
                headers = ["Connection: close"] if (job, step) == requests[-1] else []
                if job.model.is_language:
                    writer.write(_encode_prompt(job, chat, streamed, headers))
                else:
                    writer.write(_encode(job, step, binary, headers))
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


def _encode(job: Job, step: int, binary: bool, headers: list[str]) -> bytes:
    request_id, values, parameters = job.send(step)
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


def _encode_prompt(job: Job, chat: bool, streamed: bool, headers: list[str]) -> bytes:
    prompt, settings = job.send_prompt()
    if chat:
        path = "/v1/chat/completions"
        document = {"model": job.model.name, "messages": [{"role": "user", "content": prompt}], **settings}
    else:
        path = f"/v2/models/{job.model.name}/{'generate_stream' if streamed else 'generate'}"
        document = {"id": job.request_id(0), "text_input": prompt, "parameters": settings}
    text = json.dumps({**document, "stream": streamed}).encode()
    return Wire.head("POST", path, *headers, f"Content-Length: {len(text)}") + text


async def _receive(reader: asyncio.StreamReader, job: Job, step: int, pace: Pace | None) -> None:
    if pace:
        await pace()
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.lower().split(": ", 1) for line in lines)
    if headers.get("content-type", "").startswith("text/event-stream"):
        async for event in _events(_body(reader, headers)):
            if "error" in event:
                job.errors.append(Error(IN_STREAM, _message_of(event["error"])))
            elif job.model.is_language:
                _accept_text(job, event)
            else:
                _accept(job, step, event, np.array(event["Y"], np.int32))
            if pace:
                await pace()
    else:
        body = b"".join([chunk async for chunk in _body(reader, headers)])
        length = int(headers.get("inference-header-content-length", len(body)))
        document = json.loads(body[:length])
        if (status := first.split()[1]) != "200":
            job.errors.append(Error(status, _message_of(document["error"])))
        elif job.model.is_language:
            _accept_text(job, document)
        elif length < len(body):
            _accept(job, step, document, np.frombuffer(body[length:], np.int32))
        else:
            _accept(job, step, document, np.array(document["outputs"][0]["data"], np.int32))
    job.end_request()


def _message_of(error: str | dict) -> str:
    """OpenAI's routes send an object."""
    return error if isinstance(error, str) else error["message"]


def _accept(job: Job, step: int, document: dict, values: np.ndarray) -> None:
    _check_id(job, step, document)
    job.answer(values)


def _accept_text(job: Job, document: dict) -> None:
    if "choices" in document:
        (choice,) = document["choices"]
        job.answer_text(choice["delta" if "delta" in choice else "message"].get("content") or "")
    else:
        _check_id(job, 0, document)
        job.answer_text(document["text_output"])


def _check_id(job: Job, step: int, document: dict) -> None:
    if document.get("id") != job.request_id(step):
        job.answers.reject("misordered", f"the response to {document.get('id')} came in its place")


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
            if event != b"data: [DONE]":
                yield json.loads(event.removeprefix(b"data: "))
    if rest:
        raise ValueError(f"the stream ended in the middle of an event: {rest[:80]!r}")
