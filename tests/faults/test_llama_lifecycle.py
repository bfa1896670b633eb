"""GGUF models under pressure, and as they come and go."""

import http.client
import platform
import signal
from pathlib import Path

import pytest

from kit.command import finish, start
from kit.flags import EXPLICIT
from kit.gguf_models import write_random
from kit.llama_calls import complete, configure, generate, measure, stream
from kit.metrics import metric
from kit.models import model_source
from kit.repository import port, write_model
from kit.rest import assert_error, control, load, ok, statistics, unload
from kit.server import assert_nothing_left, exit_status
from kit.waiting import GLANCE, eventually, later, until

# Its steps do not slow down as the text grows, and it does not reach the end of its context in a test.
ENDLESS = {"architecture": "mamba", "context": 4_000_000}
UNBOUNDED = {"kv_cache_tokens": 4_000_000}
PRIORITIES = "dynamic_batching { priority_levels: 2 default_priority_level: 2 default_queue_policy { allow_timeout_override: true default_timeout_microseconds: 60000000 } }"


def worker_of(server):
    [worker] = [p for p in server.processes() if any("llama/worker" in word for word in p.cmdline())]
    return worker


def pending(server):
    return metric(server, "nv_inference_pending_request_count", model="m")[0]


def occupy(server, prompt="a"):
    """A request that runs until its connection is closed. Nothing is sent meanwhile, so it is never paused."""
    connection = stream(server, "m", prompt, stream=False)
    eventually(lambda: measure(server, "running_requests", "m"), 1)
    return connection


@pytest.mark.parametrize("lacking", ["slot", "room"])
def test_requests_wait_in_the_queue_under_its_priorities_and_timeouts(repository, serve, lacking):
    limits = {"slots": 1, **UNBOUNDED} if lacking == "slot" else {"kv_cache_tokens": 400_000}
    configure(write_random(repository / "m/1/model.gguf", **ENDLESS), PRIORITIES, **limits)
    server = serve()
    prompt = "b" if lacking == "slot" else "b" * 399_900
    with occupy(server):
        assert_error(generate(server, "m", prompt, max_tokens=90, timeout=100_000), 503, "timeout expired")
        low = stream(server, "m", prompt, stream=False)
        eventually(lambda: pending(server), 1)
        high = later(generate, server, "m", "c", max_tokens=3, priority=1)
        if lacking == "room":
            assert ok(high.result())["num_output_tokens"] == 3
        else:
            eventually(lambda: pending(server), 2)
    with low:  # Had it gone first, it would have kept the only slot.
        assert ok(high.result())["num_output_tokens"] == 3
        eventually(lambda: pending(server), 0)
    eventually(lambda: measure(server, "running_requests", "m"), 0)
    assert statistics(server, "m")["inference_stats"]["success"]["count"] == 1


def test_a_slow_reader_pauses_only_its_own_answer_and_gets_all_of_it(repository, serve):
    configure(write_random(repository / "m/1/model.gguf", **ENDLESS), slots=1, **UNBOUNDED)
    server = serve()
    with stream(server, "m", "a", logprobs=20, max_tokens=16_000) as slow:
        assert complete(server, "m", "b", 5)["usage"]["completion_tokens"] == 5
        eventually(lambda: measure(server, "running_requests", "m"), 0)
        assert measure(server, "generated_tokens_total", "m") < 16_000
        response = http.client.HTTPResponse(slow)
        response.begin()
        text = response.read()
    assert text.count(b'"tokens":[') == 16_000 and text.endswith(b"data: [DONE]\n\n")


def test_reload_unload_and_shutdown_let_answers_finish(repository, serve):
    file = write_random(repository / "m/1/model.gguf", **ENDLESS)
    configure(file, **UNBOUNDED)
    server = serve(EXPLICIT, "--load-model=m")
    first = complete(server, "m", "a", 20)["choices"][0]["text"]

    def answer_during(change):
        answer = later(complete, server, "m", "a", 10_000)
        until(lambda: measure(server, "running_requests", "m") or answer.done())
        change()
        assert answer.result()["usage"]["completion_tokens"] == 10_000
        return answer.result()["choices"][0]["text"][:20]

    write_random(file, seed=1, **ENDLESS)  # In place, under the loaded model.
    assert answer_during(lambda: load(server, "m")) == first
    assert answer_during(lambda: unload(server, "m")) != first
    until(lambda: not metric(server, "despina_generated_tokens_total"))
    load(server, "m")
    answer_during(server.process.terminate)
    assert exit_status(server) == 0
    assert_nothing_left(server)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_dies_or_hangs_fails_only_what_it_was_running(repository, serve, how):
    file = write_random(repository / "m/1/model.gguf", **ENDLESS)
    configure(file, slots=1, execute_timeout_secs=1, **UNBOUNDED)
    server = serve()
    doomed = later(generate, server, "m", "a")
    eventually(lambda: measure(server, "running_requests", "m"), 1)
    waiting = later(complete, server, "m", "b", 5)
    eventually(lambda: pending(server), 1)
    with pytest.raises(TimeoutError):
        doomed.result(1 + GLANCE)  # The timeout is for a step, not for an answer.
    worker_of(server).send_signal(how)
    assert_error(doomed.result(), 500, "SIGKILL" if how == signal.SIGKILL else "timeout")
    assert waiting.result()["usage"]["completion_tokens"] == 5


def test_it_loads_on_demand_with_the_servers_limits(repository, serve):
    configure(write_random(repository / "m/1/model.gguf"))
    server = serve("--model-control-mode=on-demand", "--backend-config=llama,context-length=16")
    assert complete(server, "m", "a", 20)["usage"]["completion_tokens"] == 15


def test_what_is_wrong_with_a_model_is_named(repository, serve):
    def model(name, **options):
        return write_random(repository / name / "1/model.gguf", **options)

    whole = model("cut").read_bytes()
    (repository / "cut/1/model.gguf").write_bytes(whole[: len(whole) // 2])
    model("pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    model("page").write_text("<html>")
    model("lacking", parts=3).with_name("model-00002-of-00003.gguf").unlink()
    for name in ("a", "b"):
        write_random(repository / f"two/1/{name}.gguf")
    configure(model("batched"), "max_batch_size: 8")
    configure(model("small"), context_length=512, kv_cache_tokens=256)
    configure(model("typed"), port("input", "text_input"))
    configure(model("layers"), gpu_layers=1)
    seen = {
        "pointer": "git lfs pull",
        "page": "not a GGUF file",
        "lacking": "model-00002-of-00003.gguf",
        "two": "several models",
        "batched": "batches its requests by itself",
        "small": "from 512 to",
        "typed": "must be TYPE_STRING",
    }
    report = finish(start("check", repository), 1)
    assert [words for words in seen.values() if words not in " ".join(report.split())] == []
    server = serve(EXPLICIT)
    for name, words in (
        seen | {"cut": "download it again", "layers": "npm install @node-llama-cpp/linux-x64-cuda@"}
    ).items():
        assert_error(control(server, "load", name), 400, words)
    until(lambda: not any("llama/worker" in " ".join(p.cmdline()) for p in server.processes()))


def test_a_users_own_backend_of_that_name_comes_first(repository, serve, tmp_path):
    (tmp_path / "backends/llama").mkdir(parents=True)
    (tmp_path / "backends/llama/model.py").write_text(model_source('return reply(text_output=text("mine"))'))
    ports = port("input", "text_input", "", "STRING", "1") + port("output", "text_output", "", "STRING", "1")
    write_model(repository, "m", f'backend: "llama" {ports}')
    assert (
        ok(generate(serve(f"--backend-directory={tmp_path / 'backends'}"), "m", "a"))["text_output"] == "mine"
    )


def malloc_can_ask_for_huge_pages():
    name, version = platform.libc_ver()
    mode = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    is_new = name == "glibc" and tuple(map(int, version.split("."))) >= (2, 35)
    return is_new and mode.exists() and "[madvise]" in mode.read_text()


@pytest.mark.skipif(
    not malloc_can_ask_for_huge_pages(), reason="this system does not leave huge pages to malloc"
)
@pytest.mark.parametrize(
    "tunables, asks", [("", True), ("glibc.malloc.arena_max=2", True), ("glibc.malloc.hugetlb=0", False)]
)
def test_a_worker_asks_for_huge_pages_unless_the_user_says_otherwise(repository, serve, tunables, asks):
    write_random(repository / "m/1/model.gguf")
    worker = worker_of(serve(env={"GLIBC_TUNABLES": tunables}))
    lines = Path(f"/proc/{worker.pid}/smaps").read_text().splitlines()
    assert any("hg" in line.split() for line in lines if line.startswith("VmFlags")) == asks
