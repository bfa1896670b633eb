"""What serving costs an ONNX model: a real one beside a bare loop, and a trivial one beside Python."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from kit.graphs import graph, write_onnx
from kit.repository import instances, write_model
from kit.rest import statistics
from kit.server import Server
from kit.waiting import later
from report import Row, Settings, at_least
from workloads import (
    TENSORS,
    WORKLOADS,
    binary_body,
    check_answer,
    completed,
    measure,
    scratch_folder,
    write_repository,
    wrk_command,
)

CLIENTS = 16
TOKENS = 32
SETTLE_SECS = 1


def feeds(rows: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 20000, (rows, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def loop_rate(model: Path, threads: int, batches: list[int], seconds: int) -> float:
    """Rows a second."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs = {rows: feeds(rows) for rows in batches}
    for batch in inputs.values():
        session.run(None, batch)
    done, start = 0, time.perf_counter()
    for rows in np.random.default_rng(0).choice(batches, 100_000).tolist():
        session.run(None, inputs[rows])
        done += rows
        if time.perf_counter() - start > seconds:
            break
    return done / (time.perf_counter() - start)


def bare_rate(model: Path, batches: list[int], seconds: int) -> float:
    """The better of one session on all the cores, and one session on each."""
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        apart = sum(pool.starmap(loop_rate, [(model, 1, batches, seconds)] * cores, chunksize=1))
        return max(apart, pool.apply(loop_rate, (model, cores, batches, seconds)))


def batch_counts(server: Server) -> Counter[int]:
    batches = statistics(server, "minilm")["batch_stats"]
    return Counter({each["batch_size"]: each["compute_infer"]["count"] for each in batches})


def served_rate(server: Server, load: list[str], seconds: int) -> tuple[float, list[int]]:
    """Rows a second and the batches, while the load is steady: its start and its end are many batches long."""
    loading = later(completed, load)
    time.sleep(SETTLE_SECS)
    before, start = batch_counts(server), time.perf_counter()
    time.sleep(seconds)
    batches, took = list((batch_counts(server) - before).elements()), time.perf_counter() - start
    loading.result()
    return sum(batches) / took, batches


def real_model(settings: Settings) -> Row:
    seconds = 2 * settings.seconds
    with scratch_folder() as scratch:
        model = write_model(scratch / "models", "minilm", None) / "model.onnx"
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), model)
        with Server(scratch / "models").wait() as server:
            url = f"{server.url}/v2/models/minilm/infer"
            command = wrk_command(url, *binary_body(feeds(1)), CLIENTS, seconds + 2 * SETTLE_SECS, scratch)
            completed(command)
            rounds = []
            for _ in range(settings.rounds):
                served, batches = served_rate(server, command, seconds)
                rounds.append((served, bare_rate(model, batches, seconds)))
    served, bare = np.median(rounds, axis=0)
    return at_least("MiniLM served over a bare loop", served / bare, 0.95, f"{served:.0f} and {bare:.0f}/s")


def trivial_model(settings: Settings) -> Iterator[Row]:
    python = WORKLOADS["json-32"]
    works = replace(python, model="one"), replace(python, model="two"), python
    port = ("FLOAT", ["rows", "columns"])
    add_one = graph([("Add", ["IN", "one"], "OUT")], {"IN": port}, {"OUT": port}, one=np.ones(1, np.float32))
    with scratch_folder() as scratch:
        write_repository(scratch / "models")
        write_onnx(scratch / "models", "one", add_one, TENSORS + instances(1))
        write_onnx(scratch / "models", "two", add_one, TENSORS)
        with Server(scratch / "models").wait() as server:
            check_answer(server, works[0])
            rounds = [
                [measure(server, work, settings.seconds, scratch)[0] for work in works]
                for _ in range(1 + settings.rounds)
            ]
    *rates, python_rate = np.median(rounds[1:], axis=0)
    for rate, count in zip(rates, ("one instance", "its default of two"), strict=True):
        detail = f"{rate:.0f} and {python_rate:.0f}/s"
        yield at_least(f"trivial ONNX over Python, with {count}", rate / python_rate, 1, detail)


def run(settings: Settings) -> Iterator[Row]:
    yield real_model(settings)
    yield from trivial_model(settings)
