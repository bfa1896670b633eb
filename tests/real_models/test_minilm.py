"""all-MiniLM-L6-v2, as its publisher ships it for ONNX Runtime, in a repository with no configuration."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from kit.flags import EXPLICIT
from kit.repository import write_model
from kit.rest import load, statistics, unload
from kit.waiting import eventually, until

SOURCE = "Xenova/all-MiniLM-L6-v2"
MIB = 1 << 20
SENTENCES = [
    "Despina is a small moon of Neptune.",
    "A tiny satellite circles the eighth planet.",
    "The bread needs another ten minutes in the oven.",
    "Could you move tomorrow's meeting to the afternoon?",
    "Der Zug nach München fährt um acht Uhr ab.",
    "Prices rose faster than wages for the third year running.",
    "No.",
    "She tuned the cello, waited for silence, and began to play.",
]


@pytest.fixture(scope="module")
def model_file():
    return hf_hub_download(SOURCE, "onnx/model.onnx")


@pytest.fixture(scope="module")
def cases(model_file):
    """For each sentence, its tensors and what Python's onnxruntime makes of them."""
    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCE, "tokenizer.json"))
    tokenizer.enable_padding(length=32)  # Only requests of one shape can share a batch.
    runtime = onnxruntime.InferenceSession(model_file, providers=["CPUExecutionProvider"])
    found = []
    for tokens in tokenizer.encode_batch(SENTENCES):
        rows = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feeds = {name: np.array([row], np.int64) for name, row in rows.items()}
        found.append((feeds, *runtime.run(["last_hidden_state"], feeds)))
    return found


@pytest.fixture
def repository(repository, model_file):
    shutil.copyfile(model_file, write_model(repository, "minilm", None) / "model.onnx")
    return repository


def largest_error(api, address, cases) -> float:
    """Sends each case through one client, and returns the largest difference from onnxruntime."""
    errors = []
    with api.InferenceServerClient(address) as client:
        for feeds, expected in cases:
            inputs = [
                api.InferInput(k, list(v.shape), "INT64").set_data_from_numpy(v) for k, v in feeds.items()
            ]
            found = client.infer("minilm", inputs).as_numpy("last_hidden_state")
            assert found.shape == expected.shape == (1, 32, 384)
            errors.append(np.abs(found - expected).max())
    return np.max(errors)


def protocols(server):
    return [(httpclient, server.http), (grpcclient, server.grpc)]


def test_concurrent_callers_are_batched_and_agree_with_onnxruntime(serve, cases):
    server = serve()
    # Each caller starts at another sentence, so that a row given to the wrong request shows.
    orders = [(cases[start:] + cases[:start]) * 3 for start in range(len(cases))]
    with ThreadPoolExecutor(len(orders)) as pool:
        callers = zip(itertools.cycle(protocols(server)), orders)
        error = np.max(list(pool.map(lambda caller: largest_error(*caller[0], caller[1]), callers)))

    sent = sum(map(len, orders))
    eventually(lambda: statistics(server, "minilm")["inference_count"], sent)
    found = statistics(server, "minilm")
    sizes = {batch["batch_size"]: batch["compute_infer"]["count"] for batch in found["batch_stats"]}
    print(f"\n{sent} requests, executions by batch size {sizes}, largest error {error:.1e}")
    assert error < 1e-4
    assert found["execution_count"] < sent and max(sizes) > 1


def tree_mib(server) -> float:
    """Resident memory. A proportional share would move whenever another program maps the same libraries."""
    return sum(process.memory_info().rss for process in server.processes()) / MIB


def test_each_unload_gives_the_memory_back(serve, cases):
    # Left to itself, V8 doubles its young generation at some point, which adds 16 MiB whatever is loaded.
    server = serve(EXPLICIT, env={"NODE_OPTIONS": "--max-semi-space-size=4"})
    idle_processes, before = len(server.processes()), tree_mib(server)
    print(f"\nbefore the first load: {before:.1f} MiB")
    growth = []
    for cycle in range(1, 11):
        load(server, "minilm")
        for api, address in protocols(server):
            assert largest_error(api, address, cases) < 1e-4
        loaded = tree_mib(server)
        unload(server, "minilm")
        until(lambda: len(server.processes()) <= idle_processes, what="the workers to end")
        growth.append(tree_mib(server) - before)
        print(f"cycle {cycle:2}: {loaded - before:+6.1f} MiB loaded, {growth[-1]:+5.1f} MiB unloaded")
        assert loaded - before > 80, "the measure must see the model's weights"
    assert max(growth) <= 20
