"""`despina tune` beside a full grid of settings, and with a tolerance beside Triton's compiled backend.

Tune gets traffic that a server has recorded. Its winner is then served as --write saved it, and measured here on
other requests. Of a grid, the best few run again in turns with the winner: one short run's maximum is partly luck.
On a first run, the seconds of tune_tolerance include the install of OpenVINO.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from closed_loop import rate, raw_request
from kit.flags import EXPLICIT
from kit.repository import instances, parameters, write_model
from kit.rest import load, post, split_binary, unload
from kit.server import SERVER_CMD, Server
from native import native_command
from report import Row, Settings, at_least, at_most
from resnet import pictures, resnet18
from workloads import binary_body, scratch_folder

MINILM = "Xenova/all-MiniLM-L6-v2"
NAME = "model"
PRESENT = 'backend: "onnxruntime"\nmax_batch_size: 16\ndynamic_batching { }\n'
TOKENS = ("input_ids", "attention_mask", "token_type_ids")
CLIENTS = 32
FINALISTS = 3
MEAN_COSINE = 0.98

Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Subject:
    title: str
    file: Path
    recorded: list[Feed]
    unseen: list[Feed]
    # None is no padding.
    padding_percents: tuple[int | None, ...] = (None,)


@dataclass(frozen=True)
class Contender:
    label: str
    server: Server
    name: str


def minilm() -> Subject:
    """Its texts are the sentences of Python's own help."""
    prose = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][\w ,;:’“”\"()-]{8,400}\.", prose)))  # noqa: RUF001
    np.random.default_rng(0).shuffle(sentences)
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    rows = [np.array([tokenizer.encode(text, padding=None).ids], np.int64) for text in sentences[:768]]
    feeds = [dict(zip(TOKENS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True)) for ids in rows]
    file = Path(hf_hub_download(MINILM, "onnx/model.onnx")).resolve()
    return Subject("MiniLM", file, feeds[256:], feeds[:256], (None, 8, 25))


def classifier(scratch: Path) -> Subject:
    onnx.save(resnet18(), scratch / "resnet.onnx")
    feeds = [{"image": picture} for picture in pictures(96)]
    return Subject("ResNet-18", scratch / "resnet.onnx", feeds[32:], feeds[:32])


def grid(padding_percents: tuple[int | None, ...]) -> dict[str, str]:
    """Configurations, by their labels."""
    cores = len(os.sched_getaffinity(0))
    layouts = dict.fromkeys([(1, cores), (cores, 1), (2, 0), (2 * cores, 1)])
    batchings = [(1, 0, None), *itertools.product((4, 16), (0, 2000), padding_percents)]
    configs = {}
    for (count, threads), (size, delay_us, percent) in itertools.product(layouts, batchings):
        label = f"{count} x {threads or 'default'} threads, batch {size}, delay {delay_us} us"
        config = f'backend: "onnxruntime" max_batch_size: {size} {instances(count)}\n'
        config += parameters(intra_op_thread_count=threads)
        if size > 1:
            config += f"dynamic_batching {{ max_queue_delay_microseconds: {delay_us} }}\n"
        if percent is not None:
            label += f", padding {percent}%"
            own = {f"despina.pad.{name}": 0 for name in TOKENS} | {"despina.max_padding_percent": percent}
            config += parameters(**own, **{"despina.trim.last_hidden_state": "input_ids"})
        configs[label] = config
    return configs


def answers(server: Server, feeds: list[Feed]) -> list[np.ndarray]:
    """The rows of the model's one output, under load."""

    def answer(feed: Feed) -> np.ndarray:
        headers, body = binary_body(feed)
        head, data = split_binary(post(server, f"/v2/models/{NAME}/infer", data=body, headers=headers))
        return np.frombuffer(data, np.float32).reshape(-1, head["outputs"][0]["shape"][-1])

    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(answer, feeds))


def tune(subject: Subject, scratch: Path, settings: Settings, *flags: str) -> tuple[str, Row]:
    """Records, tunes and writes. Returns the winner in words, and the time that tuning took."""
    shutil.copyfile(subject.file, write_model(scratch / "models", NAME, PRESENT) / "model.onnx")
    recording = scratch / "traffic.rec"
    with Server(scratch / "models", f"--record-traffic={recording}", "--record-rate=10000").wait() as server:
        answers(server, subject.recorded)
        assert server.stop() == 0, server.log()
    if settings.budget:
        flags += (f"--time-budget-secs={settings.budget}",)
    command = [*shlex.split(SERVER_CMD), "tune", str(scratch / "models" / NAME), f"--recording={recording}"]
    start = time.perf_counter()
    output = subprocess.check_output([*command, f"--max-clients={CLIENTS}", "--write", "--json", *flags])
    secs, result = time.perf_counter() - start, json.loads(output)
    detail = f"{len(result['trials'])} trials"
    return result["winner"]["label"], at_most(f"{subject.title}: seconds that tune takes", secs, 300, detail)


def measure(contender: Contender, subject: Subject, seconds: float) -> float:
    path = f"/v2/models/{contender.name}/infer"
    bodies = map(binary_body, subject.unseen)
    requests = [raw_request(path, "application/octet-stream", body, headers) for headers, body in bodies]
    return rate(contender.server.http, itertools.cycle(requests), CLIENTS, seconds)


def best_of(server: Server, configs: dict[str, str], subject: Subject, settings: Settings) -> list[Contender]:
    """Runs each configuration once, and leaves the best few loaded."""
    rates: dict[Contender, float] = {}
    for number, (label, config) in enumerate(configs.items()):
        contender = Contender(label, server, f"grid{number}")
        folder = write_model(server.repository, contender.name, config)
        os.link(server.repository / NAME / "1/model.onnx", folder / "model.onnx")
        load(server, contender.name)
        # The first also warms the server up.
        measure(contender, subject, 0.1 if number else settings.seconds)
        rates[contender] = measure(contender, subject, settings.seconds / 3)
        print(f"{rates[contender]:8.0f}/s  {label}", flush=True)
        unload(server, contender.name)
    finalists = sorted(rates, key=rates.__getitem__)[-FINALISTS:]
    for contender in finalists:
        load(server, contender.name)
    return finalists


def final(
    winner: Contender, rivals: list[Contender], subject: Subject, settings: Settings
) -> tuple[float, str]:
    """The winner's rate over the best rival's, and both in words."""
    everyone = [winner, *rivals]
    rates: dict[Contender, list[float]] = {contender: [] for contender in everyone}
    for contender in everyone:
        measure(contender, subject, settings.seconds / (1 if contender is winner else 3))
    for number in range(2 * settings.rounds):
        for contender in everyone[:: -1 if number % 2 else 1]:
            time.sleep(0.1)  # Triton's threads spin for a moment after their last run.
            rates[contender].append(measure(contender, subject, settings.seconds * 2 / 3))
    median = {contender: float(np.median(found)) for contender, found in rates.items()}
    best = max(rivals, key=median.__getitem__)
    detail = " and ".join(f"{median[each]:.0f}/s ({each.label})" for each in (winner, best))
    return median[winner] / median[best], detail


@contextlib.contextmanager
def serving_tuned(scratch: Path) -> Iterator[Server]:
    """A model that has no tuned.pbtxt gets its config.pbtxt."""
    with Server(scratch / "models", EXPLICIT, "--model-config-name=tuned").wait() as server:
        load(server, NAME)
        yield server


def beside_the_grid(subject: Subject, scratch: Path, settings: Settings) -> Iterator[Row]:
    label, took = tune(subject, scratch, settings)
    yield took
    with serving_tuned(scratch) as server:
        rivals = best_of(server, grid(subject.padding_percents), subject, settings)
        ratio, detail = final(Contender(label, server, NAME), rivals, subject, settings)
    yield at_least(f"{subject.title}: with no tolerance, over the best of the grid", ratio, 0.95, detail)


def cosines(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)


def accuracy(server: Server, subject: Subject) -> Iterator[Row]:
    session = onnxruntime.InferenceSession(subject.file, providers=["CPUExecutionProvider"])
    sides = answers(server, subject.unseen), [session.run(None, feed)[0][0] for feed in subject.unseen]
    tokens = cosines(*map(np.concatenate, sides))
    pooled = cosines(*(np.stack([rows.mean(0) for rows in side]) for side in sides))
    for what, found in (("tokens", tokens), ("pooled sentences", pooled)):
        detail = f"{found.mean():.4f} and at worst {found.min():.4f}, of {len(found)} that tune never saw"
        yield at_least(f"MiniLM: mean cosine with FP32, of {what}", float(found.mean()), MEAN_COSINE, detail)


def beside_triton(subject: Subject, scratch: Path, settings: Settings) -> Iterator[Row]:
    label, took = tune(subject, scratch, settings, f"--tolerance=mean cosine {MEAN_COSINE}")
    yield took
    with serving_tuned(scratch) as server:
        yield from accuracy(server, subject)
        if not (native := native_command()):
            return
        with Server(scratch / "models", EXPLICIT, command=native).wait() as triton:
            rivals = best_of(triton, grid((None,)), subject, settings)  # Triton does not pad.
            ratio, detail = final(Contender(label, server, NAME), rivals, subject, settings)
    yield at_least("MiniLM: that, over Triton's best in FP32 (different work)", ratio, 1.8, detail)


PARTS = {
    "tune_text": lambda scratch, settings: beside_the_grid(minilm(), scratch, settings),
    "tune_image": lambda scratch, settings: beside_the_grid(classifier(scratch), scratch, settings),
    "tune_tolerance": lambda scratch, settings: beside_triton(minilm(), scratch, settings),
}


def run(settings: Settings) -> Iterator[Row]:
    for part in settings.parts or PARTS:
        with scratch_folder() as scratch:
            yield from PARTS[part](scratch, settings)
