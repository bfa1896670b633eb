"""GGUF models on a GPU, beside the same files on the CPU. They need one of llama.cpp's builds for GPUs."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.flags import EXPLICIT
from kit.gguf_models import write_random
from kit.gpus import ON_ONE_GPU, used_bytes, workers
from kit.llama_calls import assert_same_but_for_a_tie, complete, configure, generate, measure, stream
from kit.metrics import metric
from kit.rest import assert_error, control, load, ok, unload
from kit.server import CHECKOUT, assert_nothing_left, exit_status, running
from kit.waiting import eventually

BUILDS = CHECKOUT / "node_modules/@node-llama-cpp"
pytestmark = pytest.mark.skipif(
    not any((BUILDS / f"linux-x64-{name}").exists() for name in ("cuda", "vulkan")),
    reason="needs a build of llama.cpp for GPUs",
)

# By name: the architecture, more configuration, and parameters.
MODELS = {
    "default": ("llama", "", {}),
    "two": ("llama", "instance_group { kind: KIND_GPU gpus: 0 count: 2 }", {}),
    "half": ("llama", "", {"gpu_layers": 2}),
    "tight": ("llama", "", {"kv_cache_tokens": 1024, "slots": 4}),
    "window": ("gemma3", "", {}),
    "recurrent": ("mamba", "", {}),
}


def models(repository):
    for name, (architecture, config, values) in MODELS.items():
        file = write_random(repository / name / "1/model.gguf", architecture=architecture)
        configure(file, config, **values)
    for architecture in {architecture for architecture, _, _ in MODELS.values()}:
        file = write_random(repository / f"{architecture}-cpu/1/model.gguf", architecture=architecture)
        configure(file, "instance_group { kind: KIND_CPU }")


@pytest.fixture(scope="class")
def server(tmp_path_factory):
    with running(tmp_path_factory, [models]) as server:
        yield server


class TestAnswers:
    """A class, so that its server has left the GPU before the other tests measure it."""

    @pytest.mark.parametrize("model", MODELS)
    def test_concurrent_answers_are_the_lone_ones_of_the_cpu(self, server, model, gpu):
        prompts = [f"{'shared ' * 20 * (at % 3)}{at}" for at in range(24)]

        def ask(name, prompt):
            return complete(server, name, prompt, 300 if model == "tight" else 40, logprobs=5)["choices"][0]

        with ThreadPoolExecutor(len(prompts)) as pool:
            together = list(pool.map(ask, [model] * len(prompts), prompts))
        for prompt, found in zip(prompts, together, strict=True):
            assert_same_but_for_a_tie(found, ask(f"{MODELS[model][0]}-cpu", prompt))
        assert f"model '{model}' runs on {gpu.name}, with" in server.log()

    def test_a_prefix_is_computed_once(self, server):
        answer = complete(server, "default", ["~" * 1500 + ending for ending in "abcd"], 2)
        assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 3 * 1500

    def test_a_schema_holds(self, server):
        settings = json.dumps({"structured_outputs": {"json": {"enum": [1, None]}}, "temperature": 2})
        answer = ok(generate(server, "default", "a", sampling_parameters=settings))
        assert answer["text_output"] in ("1", "null")

    def test_a_client_that_leaves_frees_its_slot(self, server):
        stream(server, "default", "a").close()
        eventually(lambda: measure(server, "running_requests", "default"), 0)


def test_reloads_and_a_kill_are_outlived_and_an_unload_gives_the_memory_back(serve, repository):
    configure(write_random(repository / "m/1/model.gguf"), ON_ONE_GPU)
    server = serve(EXPLICIT)
    before = used_bytes(server)
    load(server, "m")
    assert used_bytes(server) > before + 2**22

    def ask():
        return complete(server, "m", "a", 20, logprobs=5)["choices"][0]

    first = ask()
    with ThreadPoolExecutor(1) as pool:
        slots = [{"parameters": {"despina.slots": {"string_value": str(count)}}} for count in (2, 3)]
        reloads = pool.submit(lambda: [load(server, "m", {"config": json.dumps(each)}) for each in slots])
        while not reloads.done():
            assert_same_but_for_a_tie(ask(), first)
        reloads.result()
    eventually(lambda: len(workers(server, "llama")), 1)
    os.kill(workers(server, "llama")[0], signal.SIGKILL)
    eventually(lambda: metric(server, "despina_instance_restarts_total"), [1])
    assert_same_but_for_a_tie(ask(), first)
    unload(server, "m")
    assert workers(server, "llama") == []
    assert used_bytes(server) < before + 2**26
    server.process.terminate()
    assert exit_status(server) == 0
    assert_nothing_left(server)


def test_a_kv_cache_beyond_the_gpu_is_refused_with_the_remedy(serve, repository, gpu):
    # A token takes 256 bytes in each layer.
    layers = gpu.total_memory // (256 * 2**24) + 1
    configure(write_random(repository / "m/1/model.gguf", layers=layers), kv_cache_tokens=2**24)
    assert_error(control(serve(EXPLICIT), "load", "m"), 400, "Lower the parameter 'despina.kv_cache_tokens'")
