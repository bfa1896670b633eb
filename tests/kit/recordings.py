"""Recordings, read by the code in the manual; the proxy; and traffic of every kind."""

from __future__ import annotations

import contextlib
import queue
import re
import signal
from pathlib import Path

import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from kit import command, models
from kit.repository import port, scheduling, sequences, step, write_model
from kit.server import CHECKOUT
from kit.waiting import PATIENCE

_manual: dict = {}
exec((CHECKOUT / "docs/changes/recording.md").read_text().split("```python")[1].split("```")[0], _manual)
frames = _manual["frames"]


def recorded(path, model=None) -> list[dict]:
    """The requests in order of arrival. Their tensors are lists, by name."""

    def values(tensors, data):
        return {t["name"]: elements(t, data[t["offset"] : t["offset"] + t["size"]]) for t in tensors}

    found = [
        {
            **request,
            "inputs": values(request["inputs"], data),
            "responses": [{**r, "outputs": values(r["outputs"], data)} for r in request["responses"]],
        }
        for request, data in frames(path)
        if request["kind"] == "request" and model in (None, request["model"])
    ]
    return sorted(found, key=lambda request: request["arrived_us"])


def elements(tensor, raw: bytes) -> list:
    if tensor["datatype"] != "BYTES":
        return np.frombuffer(raw, triton_to_np_dtype(tensor["datatype"])).reshape(tensor["shape"]).tolist()
    strings = []
    while raw:
        end = 4 + int.from_bytes(raw[:4], "little")
        strings, raw = [*strings, raw[4:end].decode()], raw[end:]
    return strings


def answers(request, output="Y") -> list:
    return [response["outputs"][output] for response in request["responses"]]


class Proxy:
    """`despina record`, with the addresses that a `Server` has."""

    def __init__(self, path: Path, http: str, grpc: str, *flags: str) -> None:
        self.path = path
        upstreams = f"--http-upstream={http}", f"--grpc-upstream={grpc}"
        self.process = command.start("record", path, *upstreams, "--http-port=0", "--grpc-port=0", *flags)
        self.http, self.grpc = self.wait_for(r"send HTTP to (\S+);")[1], self.wait_for(r"gRPC to (\S+);")[1]
        self.url = f"http://{self.http}"

    def wait_for(self, pattern: str) -> re.Match:
        lines = []
        for line in self.process.stdout:
            if match := re.search(pattern, line):
                return match
            lines.append(line)
        raise AssertionError("".join(lines))

    def stop(self) -> str:
        self.process.send_signal(signal.SIGINT)
        return self.finish()

    def finish(self) -> str:
        assert self.process.wait(PATIENCE) == 0
        return self.process.stdout.read()

    def __enter__(self) -> Proxy:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def write_models(repository: Path, factor: float = 2) -> None:
    """`scale` multiplies, `twice` is an ensemble of it, `total` sums a sequence, and `words` is decoupled."""
    ports = port("input", "X", data_type="FP32") + port("output", "Y", data_type="FP32")
    body = f"""
        time.sleep(json.loads(request.parameters()).get("sleep", 0))
        x = value(request, "X")
        return reply(Y=x * np.float32({factor})) if x[0] >= 0 else pb.InferenceResponse(error=pb.TritonError("negative"))
    """
    labelled = ports.replace('name: "Y"', 'name: "Y" label_filename: "labels.txt"')
    write_model(repository, "scale", f'backend: "python" {labelled}', models.model_source(body))
    (repository / "scale/labels.txt").write_text("low\nhigh\nmiddle\n")
    steps = scheduling(step("scale", "X", "HALF"), step("scale", "HALF", "Y"))
    write_model(repository, "twice", f'platform: "ensemble" {ports} {steps}')
    body = """
        key = request.correlation_id()
        self.totals[key] = value(request, "X") + (0 if request.flags() & 1 else self.totals[key])
        return reply(Y=self.totals[key])
    """
    config = f'backend: "python" {ports} {sequences("oldest { max_candidate_sequences: 8 }")}'
    write_model(repository, "total", config, models.model_source(body, "self.totals = {}"))
    models.words(repository)


def given(module, value, name="X"):
    array = np.array([value.encode()], object) if isinstance(value, str) else np.array(value, np.float32)
    described = module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return [described.set_data_from_numpy(array)]


def send_traffic(to) -> None:
    """Twenty requests by tritonclient. No request on the stream has an id, but for two to `words`."""
    for module, address, packing in (
        (
            httpclient,
            to.http,
            {"request_compression_algorithm": "gzip", "response_compression_algorithm": "deflate"},
        ),
        (grpcclient, to.grpc, {"compression_algorithm": "gzip"}),
    ):
        with module.InferenceServerClient(address) as client:
            client.infer("scale", given(module, np.arange(50_000)), model_version="1", **packing)
            classes = [module.InferRequestedOutput("Y", class_count=1)]
            client.infer(
                "scale", given(module, [1, 3, 2]), outputs=classes, parameters={"tenant": "a", "n": 5}
            )
            client.infer("twice", given(module, [1.5]), request_id="ensemble")
            with contextlib.suppress(grpcclient.InferenceServerException):
                client.infer("scale", given(module, [-1]))
            for x in (1, 2):
                client.infer(
                    "total", given(module, [x]), sequence_id=7, sequence_start=x == 1, sequence_end=x == 2
                )

    with grpcclient.InferenceServerClient(to.grpc) as client:
        results: queue.Queue = queue.Queue()
        client.start_stream(lambda result, error: results.put(error))
        for x in (1, 2, 3):
            for name, times in (("a", 1), ("b", 10)):
                ends = {"sequence_start": x == 1, "sequence_end": x == 3}
                client.async_stream_infer("total", given(grpcclient, [x * times]), sequence_id=name, **ends)
        # Triton 2.51 may abort if these overlap with a decoupled model's requests on one stream.
        assert [results.get(timeout=PATIENCE) for _ in range(6)] == [None] * 6
        for text in ("one two", "three four five"):
            client.async_stream_infer("words", given(grpcclient, text, "text_input"), request_id=text)
        assert [results.get(timeout=PATIENCE) for _ in range(5)] == [None] * 5
        client.stop_stream()


def assert_holds_traffic(path) -> None:
    """All that `send_traffic` sent, each request with its own answers."""
    assert len(recorded(path)) == 20
    for protocol in ("HTTP", "GRPC"):
        large, classes, ensemble, failure = [r for r in recorded(path) if r["protocol"] == protocol][:4]
        assert (large["asked_version"], answers(large)) == ("1", [list(range(0, 100_000, 2))])
        assert classes["outputs"] == [{"name": "Y", "parameters": {"classification": {"int": "1"}}}]
        assert classes["parameters"] == {"tenant": {"string": "a"}, "n": {"int": "5"}}
        assert answers(classes) == [["6.000000:1:high"]]
        assert (ensemble["id"], ensemble["answered_version"], answers(ensemble)) == ("ensemble", "1", [[6]])
        assert ensemble["responses"][0]["parameters"] == {}
        assert failure["responses"][0]["error"]["message"] == "negative"
    totals: dict = {}
    for request in recorded(path, "total"):
        totals.setdefault(request["sequence"]["number"], {})[request["sequence"]["step"]] = answers(request)[
            0
        ][0]
    assert list(totals.values()) == [{0: 1, 1: 3}, {0: 1, 1: 3}, {0: 1, 1: 3, 2: 6}, {0: 10, 1: 30, 2: 60}]
    for request in recorded(path, "words"):
        assert answers(request, "text_output") == [[word] for word in request["id"].split()]
        assert request["streaming"] and not request["cancelled"]
