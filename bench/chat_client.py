"""Streams chat completions at little cost, since it shares its cores with the server that it measures."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

MODEL = "chat"
TIMEOUT_SECS = 300

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Answer:
    first_token_secs: float
    prompt_tokens: int
    answer_tokens: int


def chat_together(address: str, chats: list[Messages], answer_tokens: int) -> list[Answer]:
    with ThreadPoolExecutor(len(chats)) as pool:
        return list(pool.map(lambda messages: _chat(address, messages, answer_tokens), chats))


def _chat(address: str, messages: Messages, answer_tokens: int) -> Answer:
    request = {
        "model": MODEL,
        "messages": messages,
        "max_tokens": answer_tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Content-Type": "application/json", "Connection": "close"}
    start = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT_SECS)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(request).encode(), headers)
        wire = connection.sock
        response = connection.getresponse()
        assert response.status == 200, response.read()
        next(line for line in response if _has_text(line))
        first_token_secs = time.perf_counter() - start
        # The server still sends each token, but this thread sleeps until the connection closes.
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1 << 18)
        *_, last, done = response.read().strip().split(b"\n\n")
    assert done == b"data: [DONE]", done
    usage = json.loads(last.strip().removeprefix(b"data: "))["usage"]
    return Answer(first_token_secs, usage["prompt_tokens"], usage["completion_tokens"])


def _has_text(line: bytes) -> bool:
    if not line.startswith(b"data: "):
        return False
    return bool(json.loads(line.removeprefix(b"data: "))["choices"][0]["delta"].get("content"))
