"""Starts each program that `language.py` measures, on one GGUF file and loopback ports."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from chat_client import MODEL, Answer, Messages, chat_together
from kit.server import HOST, Server, free_ports
from programs import running, wait_for

SLOTS = 8
SLOT_TOKENS = 1024
# What Despina takes by default. Left alone, the others count the machine's cores, also in a container.
THREADS = min(len(os.sched_getaffinity(0)), 16)
OLLAMA_TEMPLATE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)

# Sends the chats at once, and waits for an answer of that many tokens to each.
Contender = Callable[[list[Messages], int], list[Answer]]


@contextlib.contextmanager
def despina(file: Path, folder: Path) -> Iterator[Contender]:
    version = folder / "models" / MODEL / "1"
    version.mkdir(parents=True)
    shutil.copy(file, version / "model.gguf")
    with Server(folder / "models") as server:
        yield functools.partial(chat_together, server.wait().http)


@contextlib.contextmanager
def bare_loop(file: Path, folder: Path) -> Iterator[Contender]:
    def ask(chats: list[Messages], answer_tokens: int) -> list[Answer]:
        request = {"prompts": list(map(_chatml, chats)), "answerTokens": answer_tokens}
        print(json.dumps(request), file=process.stdin, flush=True)
        line = process.stdout.readline()
        assert line, log.read_text()[-3000:]
        result = json.loads(line)
        return [Answer(result["firstTokenSecs"], count, answer_tokens) for count in result["promptTokens"]]

    log = folder / "bare-loop.log"
    command = ["node", Path(__file__).with_name("bare-loop.mjs"), file, THREADS]
    with running(command, log, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield ask


@contextlib.contextmanager
def llama_server(file: Path, folder: Path, unified: bool) -> Iterator[Contender]:
    (port,) = free_ports(1)
    command = [
        *(os.environ["LLAMA_SERVER"], "--model", file, "--host", HOST, "--port", port, "--offline"),
        *("--threads", THREADS, "--parallel", SLOTS, "--ctx-size", SLOTS * SLOT_TOKENS),
        *("--cache-ram", 0),  # No prompt comes twice, so saving idle slots would only cost it time.
        "--kv-unified" if unified else "--no-kv-unified",
    ]
    log = folder / f"llama-server-{port}.log"
    with running(command, log) as process:
        wait_for(f"http://{HOST}:{port}/health", process, log)
        yield functools.partial(chat_together, f"{HOST}:{port}")


@contextlib.contextmanager
def ollama(file: Path, folder: Path) -> Iterator[Contender]:
    program, address, log = os.environ["OLLAMA"], f"{HOST}:{free_ports(1)[0]}", folder / "ollama.log"
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": address,
        "OLLAMA_MODELS": str(folder / "ollama"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": str(SLOTS),
        "OLLAMA_KEEP_ALIVE": "-1",
    }
    parameters = {"num_ctx": SLOT_TOKENS, "num_thread": THREADS, "repeat_penalty": 1}
    lines = [f"FROM {file}", f'TEMPLATE """{OLLAMA_TEMPLATE}"""']
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    (folder / "Modelfile").write_text("\n".join(lines))
    with running([program, "serve"], log, env=env) as process:
        wait_for(f"http://{address}/api/version", process, log)
        created = subprocess.run(
            [program, "create", MODEL], cwd=folder, env=env, capture_output=True, text=True, timeout=120
        )
        assert created.returncode == 0, created.stderr[-3000:]
        yield functools.partial(chat_together, address)


def _chatml(messages: Messages) -> str:
    turns = (f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n" for message in messages)
    return f"{''.join(turns)}<|im_start|>assistant\n"
