"""The code of the models. `repository.py` puts REPEAT and CALLEE before it, and `jobs.py` has its answers."""

_PYTHON = """
import asyncio, pathlib, time
import numpy as np
import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
WEIGHT = np.int32((pathlib.Path(__file__).parent / "weight").read_text())
totals = {}


def given(request):
    return pb.get_input_tensor_by_name(request, "X").as_numpy()


def reply(x):
    return pb.InferenceResponse([pb.Tensor("Y", np.tile(x + WEIGHT, REPEAT))])


def parts(request):
    _, tag, count, width = given(request)[0]
    for index in range(count):
        own = 0 if index % 2 else tag
        part = np.arange(width, dtype=np.int32) + own + index
        part[:3] = 0, own, index
        yield reply(part[None])


def call(request):
    return pb.InferenceRequest(model_name=CALLEE, inputs=request.inputs(), requested_output_names=["Y"])


def passed_on(response):
    if response.has_error():
        return pb.InferenceResponse(error=response.error())
    return reply(pb.get_output_tensor_by_name(response, "Y").as_numpy())


class TritonPythonModel:"""

PYTHON = {
    name: _PYTHON + execute
    for name, execute in {
        "add": """
    def execute(self, requests):
        return [reply(given(request)) for request in requests]
""",
        # Some requests take longer, so that one instance overtakes the other.
        "uneven": """
    def execute(self, requests):
        time.sleep(0.002 if given(requests[0])[0, 2] % 3 == 0 else 0)
        return [reply(given(request)) for request in requests]
""",
        "call": """
    def execute(self, requests):
        return [passed_on(call(request).exec()) for request in requests]
""",
        "async_call": """
    async def execute(self, requests):
        return [passed_on(await call(request).async_exec()) for request in requests]
""",
        "sequence": """
    def execute(self, requests):
        return [self.step(request) for request in requests]

    def step(self, request):
        x, key = given(request).copy(), request.correlation_id()
        if not key:  # It fills the row of an idle slot.
            return reply(x)
        x[0, 3] += 0 if request.flags() & pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START else totals.pop(key)
        if not request.flags() & pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END:
            totals[key] = x[0, 3]
        return reply(x)
""",
        "stream": """
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for part in parts(request):
                if sender.is_cancelled():
                    break
                sender.send(part)
            sender.send(flags=FINAL)
""",
        "async_stream": """
    async def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for part in parts(request):
                if sender.is_cancelled():
                    break
                sender.send(part)
                await asyncio.sleep(0)
            sender.send(flags=FINAL)
""",
        "relay": """
    def execute(self, requests):
        for request in requests:
            self.relay(request.get_response_sender(), call(request).exec(decoupled=True))

    def relay(self, sender, responses):
        for response in responses:
            if response.has_error():
                return sender.send(passed_on(response), flags=FINAL)
            if sender.is_cancelled():
                responses.cancel()
                break
            if response.output_tensors():
                sender.send(passed_on(response))
        sender.send(flags=FINAL)
""",
    }.items()
}

_TYPESCRIPT = """
import { readFileSync } from "node:fs";
import { defineModel } from "despina";

const WEIGHT = Number(readFileSync(new URL("weight", import.meta.url), "utf8"));
const totals = new Map();

function reply({ shape, data }) {
  for (let at = 0; at < data.length; at++) data[at] += WEIGHT;
  return { Y: { shape, data } };
}

export default defineModel({
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
  maxBatchSize: MAX_BATCH_SIZE,"""

TYPESCRIPT = {
    name: _TYPESCRIPT + method + "});\n"
    for name, method in {
        "add": """
  executeBatch: (requests) => requests.map(({ inputs }) => reply(inputs.X)),
""",
        "call": """
  execute: async ({ X }, { models }) => reply((await models.infer(CALLEE, { X })).outputs.Y),
""",
        "sequence": """
  execute({ X }, { sequence: { id, start, end } }) {
    X.data[3] += start ? 0 : totals.get(id);
    if (end) totals.delete(id);
    else totals.set(id, X.data[3]);
    return reply(X);
  },
""",
        "stream": """
  async *stream({ X }) {
    const [, tag, count, width] = X.data;
    for (let index = 0; index < count; index++) {
      const own = index % 2 ? 0 : tag;
      const data = new Int32Array(width);
      for (let at = 0; at < width; at++) data[at] = at + own + index;
      data.set([0, own, index]);
      yield reply({ shape: [1, width], data });
    }
  },
""",
        "relay": """
  async *stream({ X }, { models }) {
    for await (const { outputs } of models.stream(CALLEE, { X })) yield reply(outputs.Y);
  },
""",
    }.items()
}

PYTORCH = """
import pathlib
import torch


class Add(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = int((pathlib.Path(__file__).parent / "weight").read_text())

    def forward(self, x):
        return x + self.weight
"""
