"""Requests to GGUF models, and their configurations."""

import json
import socket

from kit.metrics import metric
from kit.rest import ok, post
from kit.waiting import PATIENCE

ENDLESS = {"ignore_eos": True, "temperature": 0}
ROUNDING = 0.15  # Of a log probability, in a KV cache of halves. Another's cells move it by far more.


def parameters(**values):
    return "".join(
        f'parameters {{ key: "despina.{k}" value {{ string_value: "{v}" }} }}\n' for k, v in values.items()
    )


def configure(file, *extra, **values):
    (file.parents[1] / "config.pbtxt").write_text(parameters(threads=1, **values) + "\n".join(extra))


def generate(server, model, prompt, **settings):
    return post(server, f"/v2/models/{model}/generate", {"text_input": prompt, **ENDLESS, **settings})


def complete(server, model, prompt, count, **settings):
    body = {"model": model, "prompt": prompt, "max_tokens": count, **ENDLESS, **settings}
    return ok(post(server, "/v1/completions", body))


def stream(server, model, prompt, **settings):
    """An open connection whose answer is not being read. A stream has begun."""
    host, port = server.http.split(":")
    connection = socket.create_connection((host, int(port)), PATIENCE)
    body = json.dumps(
        {"model": model, "prompt": prompt, "stream": True, "max_tokens": 10**9, **ENDLESS, **settings}
    )
    connection.sendall(
        f"POST /v1/completions HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    assert not settings.get("stream", True) or connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    return connection


def measure(server, name, model):
    return sum(metric(server, f"despina_{name}", model=model))


def assert_same_but_for_a_tie(found, alone):
    """Choices with log probabilities. Batches round differently, which may tip a near tie."""
    ours, theirs = found["logprobs"], alone["logprobs"]
    assert len(ours["tokens"]) == len(theirs["tokens"])
    for at, token in enumerate(ours["tokens"]):
        assert abs(ours["token_logprobs"][at] - theirs["token_logprobs"][at]) < ROUNDING
        if token != theirs["tokens"][at]:
            assert abs(theirs["top_logprobs"][at][token] - theirs["token_logprobs"][at]) < ROUNDING
            return
