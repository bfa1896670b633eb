"""Safetensors models from 16 clients, over a bare batched loop of the model's own library, and over Infinity.

Each request holds one text of random length, or one JPEG file. The loop takes the same inputs in the same order,
tokenizes or decodes them too, and counts with the best of a few batch sizes. Answers are checked against the loop's.
HUB_BIN and INFINITY_BIN name the folders with each one's `python3`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests

from closed_loop import rate, raw_request
from kit.command import finish, start
from kit.server import HOST, Server, free_ports
from programs import running, wait_for
from report import Row, Settings, at_least
from texts import make_texts
from workloads import scratch_folder

NAME = "model"
CLIENTS = 16
ROUNDS = 3  # For each that is asked for.
SPINNING_SECS = 0.3  # The last contender's threads go on for a moment.
OURS, BARE, INFINITY = "Despina", "the bare loop", "Infinity"
# It sees far more texts at once than 16 clients send, and so pads next to nothing.
SORTING, SORTED_BATCH, SORTED_TEXTS = "a loop that sorts 256 texts", 16, 256
NO_REPORTS = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}

# Works for that many seconds, and returns its inputs a second.
Contender = Callable[[float], float]


@dataclass(frozen=True)
class Load:
    title: str
    source: str
    task: str
    batch_sizes: tuple[int, ...]
    path: str
    content_type: str
    inputs: Callable[[Path], list[str]]
    body: Callable[[str], bytes]
    numbers: Callable[[dict], list[float]]


def photographs(folder: Path) -> list[str]:
    """Smooth colours with grain, at the size and quality of ImageNet's files. Only HUB_BIN is sure to have Pillow."""
    script = Path(__file__).with_name("make_jpegs.py")
    subprocess.run([Path(os.environ["HUB_BIN"], "python3"), script, folder], check=True)
    return sorted(map(str, folder.glob("*.jpg")))


EMBEDDINGS = Load(
    title="embeddings",
    source="hf:sentence-transformers/all-MiniLM-L6-v2",
    task="embedding",
    batch_sizes=(2, 4, 8, 16, 32),
    path="/v1/embeddings",
    content_type="application/json",
    inputs=lambda _: make_texts(),
    body=lambda text: json.dumps({"model": NAME, "input": text}).encode(),
    numbers=lambda answer: answer["data"][0]["embedding"],
)
IMAGES = Load(
    title="image classification",
    source="hf:microsoft/resnet-50",
    task="image",
    batch_sizes=(1, 2, 4, 8, 16),
    path=f"/v2/models/{NAME}/generate",
    content_type="image/jpeg",
    inputs=photographs,
    body=lambda file: Path(file).read_bytes(),
    numbers=lambda answer: answer["top_scores"],
)


@contextlib.contextmanager
def library_loop(load: Load, weights: Path, inputs: list[str], scratch: Path) -> Iterator[Callable]:
    def ask(batch_size: int, seconds: float, batches: int = 1) -> object:
        print(json.dumps([batch_size, seconds, batches]), file=process.stdin, flush=True)
        line = process.stdout.readline()
        assert line, log.read_text()[-3000:]
        return json.loads(line)

    log, listing = scratch / "loop.log", scratch / "inputs.json"
    listing.write_text(json.dumps(inputs))
    script = Path(__file__).with_name("library_loop.py")
    command = [Path(os.environ["HUB_BIN"], "python3"), script, load.task, weights, listing]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(command, log, env=os.environ | NO_REPORTS, **pipes) as process:
        yield ask


@contextlib.contextmanager
def infinity(weights: Path, scratch: Path) -> Iterator[str]:
    (port,) = free_ports(1)
    command = [
        *(
            Path(os.environ["INFINITY_BIN"], "python3"),
            Path(os.environ["INFINITY_BIN"], "infinity_emb"),
            "v2",
        ),
        *("--model-id", weights, "--served-model-name", NAME, "--engine", "torch", "--device", "cpu"),
        *("--host", HOST, "--port", port, "--url-prefix", "/v1", "--log-level", "warning"),
        "--no-model-warmup",  # It gets the same warm-up as the others.
        "--no-bettertransformer",  # That needs a release of optimum which no longer runs.
    ]
    env = os.environ | NO_REPORTS | {"INFINITY_HOME": str(scratch), "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
    log = scratch / "infinity.log"
    with running(command, log, env=env, cwd=scratch) as process:
        wait_for(f"http://{HOST}:{port}/health", process, log)
        yield f"{HOST}:{port}"


def clients_of(address: str, load: Load, inputs: list[str], expected: list[list[float]]) -> Contender:
    bodies = list(map(load.body, inputs))
    for body, numbers in zip(bodies, expected, strict=False):
        headers = {"Content-Type": load.content_type}
        answer = requests.post(f"http://{address}{load.path}", body, headers=headers, timeout=60)
        assert answer.ok, answer.text
        np.testing.assert_allclose(load.numbers(answer.json()), numbers, rtol=0, atol=1e-3)
    stream = itertools.cycle([raw_request(load.path, load.content_type, body) for body in bodies])
    return functools.partial(rate, address, stream, CLIENTS)


def best_batch_size(loop: Callable, sizes: tuple[int, ...], seconds: float) -> int:
    """Up the sizes and down again, so that a drift of the host's speed favours none."""
    rates = dict.fromkeys(sizes, 0.0)
    for size in (*sizes, *reversed(sizes)):
        rates[size] += loop(size, seconds)
    return max(rates, key=rates.__getitem__)


def measure(load: Load, settings: Settings) -> Iterator[Row]:
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        pull = start("pull", load.source, scratch / "models", f"--name={NAME}", "--weights=safetensors")
        finish(pull, timeout=600)
        weights, inputs = scratch / f"models/{NAME}-transformers/1/pretrained", load.inputs(scratch)
        path = os.pathsep.join([os.environ["HUB_BIN"], os.environ["PATH"]])
        server = stack.enter_context(Server(scratch / "models", env={"PATH": path}))
        loop = stack.enter_context(library_loop(load, weights, inputs, scratch))
        expected = loop(0, 0)
        addresses = {OURS: server.wait(timeout=300).http}
        if load is EMBEDDINGS and "infinity" in (settings.contenders or ["infinity"]):
            addresses[INFINITY] = stack.enter_context(infinity(weights, scratch))
        contenders = {name: clients_of(each, load, inputs, expected) for name, each in addresses.items()}
        seconds = settings.seconds * 2 / 3
        for warming in contenders.values():
            warming(seconds * 2)
        size = best_batch_size(loop, load.batch_sizes, seconds / 2)
        contenders[BARE] = functools.partial(loop, size)
        if load is EMBEDDINGS:
            contenders[SORTING] = functools.partial(loop, SORTED_BATCH, batches=SORTED_TEXTS // SORTED_BATCH)
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(settings.rounds * ROUNDS):
            for name in contenders if number % 2 else reversed(contenders):
                time.sleep(SPINNING_SECS)
                rates[name].append(contenders[name](seconds))
    yield from ratios(load, rates, size)


def ratios(load: Load, rates: dict[str, list[float]], batch_size: int) -> Iterator[Row]:
    """The host's speed drifts, so each round gives a ratio, and their median counts."""
    for name in filter(rates.__contains__, (BARE, SORTING, INFINITY)):
        found = sorted(ours / theirs for ours, theirs in zip(rates[OURS], rates[name], strict=True))
        title, ratio, quarter = f"{load.title} over {name}", statistics.median(found), len(found) // 4
        detail = (
            f"{statistics.median(rates[OURS]):.1f} and {statistics.median(rates[name]):.1f}/s; "
            f"the middle half of the rounds: {found[quarter]:.2f} to {found[-1 - quarter]:.2f}"
        )
        if name == BARE:
            yield at_least(title, ratio, 0.9, f"{detail}; the loop's batches hold {batch_size}")
        else:
            yield Row(title, ratio, detail)


def run(settings: Settings) -> Iterator[Row]:
    for load in (EMBEDDINGS, IMAGES):
        yield from measure(load, settings)
