"""All that this package needs from a server, and what stands in where there is none."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from ._errors import TritonModelException

if TYPE_CHECKING:
    from ._request import InferenceRequest
    from ._response import InferenceResponse
    from ._streams import ResponseIterator

MetricUpdate = Literal["increment", "set", "observe"]


class ServerApi:
    """With no server, the log is standard error, metrics count in this process, and no other model exists."""

    def __init__(self, model_dir: str | None = None) -> None:
        self._model_dir = model_dir
        self._values: dict[int, float] = {}

    def model_dir(self) -> str:
        if self._model_dir is None:
            raise _needs_server("get_model_dir")
        return self._model_dir

    def log(self, level: str, message: str) -> None:
        if level != "verbose":
            print(f"{level}: {message}", file=sys.stderr)

    def open_family(self, handle: int, name: str, description: str, kind: str) -> None:
        pass

    def close_family(self, handle: int) -> None:
        pass

    def open_metric(
        self, handle: int, family: int, labels: Mapping[str, str], buckets: Sequence[float] | None
    ) -> None:
        pass

    def update_metric(self, handle: int, operation: MetricUpdate, value: float) -> None:
        self._values[handle] = value if operation == "set" else self.metric_value(handle) + value

    def metric_value(self, handle: int) -> float:
        return self._values.get(handle, 0.0)

    def call(self, request: InferenceRequest, decoupled: bool) -> InferenceResponse | ResponseIterator:
        raise _needs_server("InferenceRequest.exec")

    def call_async(
        self, request: InferenceRequest, decoupled: bool
    ) -> Awaitable[InferenceResponse | ResponseIterator]:
        raise _needs_server("InferenceRequest.async_exec")

    def is_model_ready(self, name: str, version: int) -> bool:
        return False

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None:
        raise _needs_server("load_model")

    def unload_model(self, name: str, dependents: bool) -> None:
        raise _needs_server("unload_model")


def _needs_server(name: str) -> TritonModelException:
    return TritonModelException(
        f"{name} works only in the process in which the server runs the model. In a unit test, patch it."
    )


# A worker puts its own here before it imports the model.
current = ServerApi()
