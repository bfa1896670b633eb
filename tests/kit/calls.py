"""Inferences in flight over gRPC. A plain integer `n` as the input stands for the tensor X = [[n]]."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from dataclasses import dataclass, field

import grpc
import numpy as np
from tritonclient.grpc import InferResult, service_pb2
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from kit.waiting import GLANCE, PATIENCE


def tensors(inputs) -> dict[str, np.ndarray]:
    named = inputs if isinstance(inputs, dict) else {"X": inputs}
    return {
        name: value if isinstance(value, np.ndarray) else np.array(value, np.int32, ndmin=2)
        for name, value in named.items()
    }


def message(model, inputs, *, id="", version="", outputs=(), **parameters):
    """A gRPC inference request. Other keywords, such as priority, become request parameters."""
    request = service_pb2.ModelInferRequest(model_name=model, model_version=version, id=id)
    for name, value in tensors(inputs).items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(value.dtype), shape=value.shape)
        is_text = value.dtype == object
        request.raw_input_contents.append(serialize_byte_tensor(value).item() if is_text else value.tobytes())
    for name in outputs:
        request.outputs.add(name=name)
    for key, value in parameters.items():
        kind = {bool: "bool_param", int: "int64_param", str: "string_param"}[type(value)]
        setattr(request.parameters[key], kind, value)
    return request


@dataclass
class Reply:
    """A response or an error. An error inside a stream has no status: its code is "ERROR"."""

    code: str = "OK"
    error: str = ""
    id: str = ""
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    parameters: dict[str, object] = field(default_factory=dict)

    @classmethod
    def of(cls, response, error: str = "") -> Reply:
        return cls(
            code="ERROR" if error else "OK",
            error=error,
            id=response.id,
            outputs={o.name: InferResult(response).as_numpy(o.name) for o in response.outputs},
            parameters={
                k: getattr(v, v.WhichOneof("parameter_choice")) for k, v in response.parameters.items()
            },
        )

    def __getitem__(self, name: str) -> list:
        assert self.code == "OK", self.error
        return self.outputs[name].tolist()

    @property
    def y(self) -> int:
        [[value]] = self["Y"]
        return value

    @property
    def final(self) -> bool:
        return self.parameters.get("triton_final_response", False)

    def failed(self, code: str, word: str = "") -> bool:
        return self.code == code and word.lower() in self.error.lower()


class Call:
    """An inference in flight."""

    def __init__(self, future) -> None:
        self.future = future
        self.cancel = future.cancel

    def reply(self) -> Reply:
        try:
            return Reply.of(self.future.result())
        except grpc.RpcError as error:
            return Reply(code=error.code().name, error=error.details())

    def unanswered(self) -> bool:
        time.sleep(GLANCE)
        return not self.future.done()


class Stream:
    """A bidirectional gRPC stream that asks to be told when each request is complete."""

    def __init__(self, stub) -> None:
        self._requests: queue.Queue = queue.Queue()
        self._replies: queue.Queue = queue.Queue()
        self._call = stub.ModelStreamInfer(iter(self._requests.get, None))
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with contextlib.suppress(grpc.RpcError):
            for item in self._call:
                self._replies.put(Reply.of(item.infer_response, item.error_message))
        self._replies.put(None)

    def send(self, model, inputs, **options) -> Stream:
        self._requests.put(message(model, inputs, **{"triton_enable_empty_final_response": True, **options}))
        return self

    def next(self) -> Reply:
        reply = self._replies.get(timeout=PATIENCE)
        assert reply is not None, "the stream has ended"
        return reply

    def until_final(self) -> list[Reply]:
        replies = [self.next()]
        while not replies[-1].final:
            replies.append(self.next())
        return replies

    def values(self) -> list[int]:
        """Y of each response up to the next final one. None of them may be an error."""
        return [reply.y for reply in self.until_final() if reply.outputs or reply.error]

    def finish(self) -> list[Reply]:
        """Closes the sending side, and returns all that arrives until the server ends the stream."""
        self._requests.put(None)
        return list(iter(lambda: self._replies.get(timeout=PATIENCE), None))

    def cancel(self) -> None:
        self._call.cancel()
        self._requests.put(None)
