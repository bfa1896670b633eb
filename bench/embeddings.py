"""Measures sentence embeddings on SERVER_CMD, with padding on and off, beside REFERENCE_CMD.

SERVER_CMD serves what `despina pull` writes. The reference serves the same ensemble, tokenizer and
weights through Python models, with dynamic batching in each step, in three ways: with one instance
of the ONNX step, which is the Python backend's default; with two that share the cores, as SERVER_CMD
has; and with two that pad every batch by hand. The target is held against both the first, which is what
a user writes, and the fastest of the three.

Sixteen clients (wrk) send one text a request. Lengths are log-normal, with a median of 16 words.
Every server's answers are checked, under load, against onnxruntime before anything is timed.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from kit.command import finish, start
from kit.repository import instances, port, write_model
from kit.rest import infer, outputs, statistics, tensor
from kit.server import SERVER_CMD, Server
from report import Row, Settings, at_least
from texts import make_texts
from workloads import cpu_seconds, pss_mib, scratch_folder, successes

SOURCE = "hf:Xenova/all-MiniLM-L6-v2"
NAME = "embed"
MAX_TOKENS = 256
CLIENTS = 16
WARM_UP_SECS = 12  # At this rate, the time in which V8 compiles most of a request's way.
TOKENS = ("input_ids", "attention_mask", "token_type_ids")

PREAMBLE = f"""
import os
import numpy as np
import triton_python_backend_utils as pb
HERE, TOKENS = os.path.dirname(__file__), {TOKENS}
def array(request, name):
    return pb.get_input_tensor_by_name(request, name).as_numpy()
"""
TOKENIZER = f"""
from tokenizers import Tokenizer, Truncation
class TritonPythonModel:
    def initialize(self, args):
        self.tokenizer = Tokenizer.from_file(HERE + "/tokenizer.json").compile()
        self.truncation = Truncation({MAX_TOKENS})
    def execute(self, requests):
        return [self.answer(array(r, "text")[0, 0].decode()) for r in requests]
    def answer(self, text):
        found = self.tokenizer.encode(text, padding=None, truncation=self.truncation)
        rows = zip(TOKENS, (found.ids, found.attention_mask, found.type_ids))
        count = pb.Tensor("token_count", np.array([[len(found.ids)]], np.int32))
        return pb.InferenceResponse([count, *(pb.Tensor(n, np.array([row], np.int64)) for n, row in rows)])
"""
ENCODER = """
import onnxruntime
class TritonPythonModel:
    def initialize(self, args):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(HERE + "/model.onnx", options)
    def execute(self, requests):
        lengths = [array(r, "input_ids").shape[1] for r in requests]
        feeds = {name: np.zeros((len(requests), max(lengths)), np.int64) for name in TOKENS}
        for row, (request, length) in enumerate(zip(requests, lengths)):
            for name in TOKENS:
                feeds[name][row, :length] = array(request, name)
        (states,) = self.session.run(None, feeds)
        cut = (states[row : row + 1, :length] for row, length in enumerate(lengths))
        return [pb.InferenceResponse([pb.Tensor("last_hidden_state", each)]) for each in cut]
"""
POOLING = """
class TritonPythonModel:
    def execute(self, requests):
        means = (array(r, "states").mean(axis=1) for r in requests)
        return [pb.InferenceResponse([pb.Tensor("embedding", m / np.linalg.norm(m))]) for m in means]
"""
LOAD = """
local requests, sent = {}, 0
function init()
  for body in io.lines("BODIES") do requests[#requests + 1] = wrk.format("POST", nil, nil, body) end
end
function request()
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end
"""


def linked_copy(pulled: Path, repository: Path) -> Path:
    """Shares the large files, and so the memory that caches them."""

    def copy(source: str, target: str) -> None:
        (shutil.copy if source.endswith(".pbtxt") else os.link)(source, target)

    return Path(shutil.copytree(pulled, repository, copy_function=copy))


def drop_lines(config: Path, pattern: str) -> None:
    config.write_text(re.sub(rf"(?m)^.*({pattern}).*\n", "", config.read_text()))


def write_ours(repository: Path, pads: bool) -> None:
    if not pads:
        drop_lines(repository / f"{NAME}-onnx/config.pbtxt", r"despina\.")


def write_reference(repository: Path, pads: bool, encoders: int = 2) -> None:
    def write(step: str, ports: str, source: str, count: int = 1) -> None:
        config = f'backend: "python" max_batch_size: 32 dynamic_batching {{ }} {instances(count)}\n{ports}'
        write_model(repository, f"{NAME}-{step}", config, PREAMBLE + source)

    ragged = "allow_ragged_batch: true"
    text = port("input", "text", "", "STRING", "1")
    tokens = "".join(port("output", name, "", "INT64") for name in TOKENS)
    write("tokenizer", text + tokens + port("output", "token_count", dims="1"), TOKENIZER)
    tokens = "".join(port("input", name, ragged if pads else "", "INT64") for name in TOKENS)
    threads = max(len(os.sched_getaffinity(0)) // encoders, 1)
    states = port("output", "last_hidden_state", "", "FP32", "-1, 384")
    write("onnx", tokens + states, ENCODER.replace("THREADS", str(threads)), encoders)
    states = port("input", "states", ragged, "FP32", "-1, 384") + port("input", "token_count", dims="1")
    write("pooling", states + port("output", "embedding", "", "FP32", "384"), POOLING)
    ensemble = write_model(repository, NAME, None).parent / "config.pbtxt"
    # These steps lack the optional inputs, which no client here sends.
    drop_lines(ensemble, r'despina\.|max_batch_size|"prompt_name"|"truncate"')
    ensemble.write_text(ensemble.read_text() + "max_batch_size: 32\n")


def expected_vectors(pulled: Path, texts: list[str]) -> list[np.ndarray]:
    tokenizer = Tokenizer.from_file(str(pulled / f"{NAME}-tokenizer/1/tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(str(pulled / f"{NAME}-onnx/1/model.onnx"))
    vectors = []
    for found in tokenizer.encode_batch(texts, padding=None, truncation=Truncation(MAX_TOKENS)):
        rows = np.array([[found.ids], [found.attention_mask], [found.type_ids]], np.int64)
        mean = session.run(None, dict(zip(TOKENS, rows, strict=True)))[0][0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
    return vectors


def check_answers(server: Server, texts: list[str], expected: list[np.ndarray]) -> None:
    def ask(text: str) -> list[float]:
        return outputs(infer(server, NAME, tensor("text", "BYTES", [[text]])))["embedding"]

    with ThreadPoolExecutor(CLIENTS) as clients:
        np.testing.assert_allclose(list(clients.map(ask, texts)), expected, rtol=0, atol=1e-4)


def write_load(scratch: Path, texts: list[str]) -> Path:
    binary = {"binary_data_output": True}
    bodies = ({"inputs": [tensor("text", "BYTES", [[text]])], "parameters": binary} for text in texts)
    (scratch / "bodies").write_text("".join(json.dumps(body) + "\n" for body in bodies))
    (scratch / "load.lua").write_text(LOAD.replace("BODIES", str(scratch / "bodies")))
    return scratch / "load.lua"


def batches(server: Server) -> np.ndarray:
    counts = statistics(server, f"{NAME}-onnx")
    return np.array([counts["inference_count"], counts["execution_count"]])


def measure(server: Server, script: Path, seconds: int) -> tuple[float, float, float]:
    """Returns texts a second, CPU milliseconds a text, and texts a batch."""
    url = f"{server.url}/v2/models/{NAME}/infer"
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "--timeout=30s", "-s", str(script), url]
    served, cpu, before = successes(server, NAME), cpu_seconds(server), batches(server)
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    cpu, served = cpu_seconds(server) - cpu, successes(server, NAME) - served
    texts, executions = batches(server) - before
    count = int(re.findall(r"(\d+) requests in", report)[0])
    assert count and "Non-2xx" not in report and served >= count - CLIENTS, (served, report)
    # What wrk left behind must not run into the next server's time.
    outputs(infer(server, NAME, tensor("text", "BYTES", [["done"]])))
    return count / seconds, cpu / count * 1e3, texts / executions


def run(settings: Settings) -> Iterator[Row]:
    reference = os.environ["REFERENCE_CMD"]
    contenders = {
        "padding on": (SERVER_CMD, write_ours, True),
        "padding off": (SERVER_CMD, write_ours, False),
        "Triton, one instance": (reference, partial(write_reference, encoders=1), False),
        "Triton, two instances": (reference, write_reference, False),
        "Triton, two that pad by hand": (reference, write_reference, True),
    }
    with scratch_folder() as scratch, ExitStack() as stack:
        finish(start("pull", SOURCE, scratch / "pulled", f"--name={NAME}"), timeout=600)
        texts = make_texts()
        script = write_load(scratch, texts)
        expected = expected_vectors(scratch / "pulled", texts[:48])
        servers = []
        for at, (command, write, pads) in enumerate(contenders.values()):
            repository = linked_copy(scratch / "pulled", scratch / f"models{at}")
            write(repository, pads)
            servers.append(stack.enter_context(Server(repository, command=command)).wait())
            check_answers(servers[-1], texts[:48], expected)
            measure(servers[-1], script, WARM_UP_SECS)
        rounds = [[measure(s, script, settings.seconds) for s in servers] for _ in range(settings.rounds)]
        memory = [pss_mib(server) for server in servers]
    runs = np.median(rounds, axis=0)
    best = runs[2:, 0].max()
    yield at_least("embeddings over Triton's with one instance", runs[0, 0] / runs[2, 0], 1.3)
    yield at_least("embeddings over Triton's fastest", runs[0, 0] / best, 1.3)
    for name, (rate, cpu, batch), mib in zip(contenders, runs, memory, strict=True):
        detail = f"{rate:.0f} texts/s, {cpu:.1f} CPU ms a text, {batch:.1f} texts a batch, {mib:.0f} MiB"
        yield Row(f"  {name}", rate / best, detail)
