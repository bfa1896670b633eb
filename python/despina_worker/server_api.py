"""Connects triton_python_backend_utils to the server."""

from __future__ import annotations

import binascii
from collections.abc import Awaitable, Mapping, Sequence

from triton_python_backend_utils import InferenceRequest, InferenceResponse, ResponseIterator
from triton_python_backend_utils._server_api import MetricUpdate, ServerApi

from .channel import Channel
from .metadata import number_text
from .outgoing import OutgoingCalls


class WorkerServerApi(ServerApi):
    """src/worker/services.ts handles these messages."""

    def __init__(self, model_dir: str, channel: Channel, outgoing: OutgoingCalls) -> None:
        super().__init__(model_dir)
        self._channel = channel
        self._outgoing = outgoing

    def log(self, level: str, message: str) -> None:
        self._channel.notify({"op": "log", "level": level, "message": message})

    def open_family(self, handle: int, name: str, description: str, kind: str) -> None:
        self._channel.invoke(
            {"op": "openFamily", "handle": handle, "name": name, "description": description, "kind": kind}
        )

    def close_family(self, handle: int) -> None:
        self._channel.notify({"op": "closeFamily", "handle": handle})

    def open_metric(
        self, handle: int, family: int, labels: Mapping[str, str], buckets: Sequence[float] | None
    ) -> None:
        edges = None if buckets is None else [number_text(edge) for edge in buckets]
        self._channel.invoke(
            {"op": "openMetric", "handle": handle, "family": family, "labels": labels, "buckets": edges}
        )

    def update_metric(self, handle: int, operation: MetricUpdate, value: float) -> None:
        self._channel.notify({"op": operation, "handle": handle, "value": number_text(value)})

    def metric_value(self, handle: int) -> float:
        return float(self._channel.invoke({"op": "value", "handle": handle}))

    def call(self, request: InferenceRequest, decoupled: bool) -> InferenceResponse | ResponseIterator:
        return self._outgoing.call(request, decoupled)

    def call_async(
        self, request: InferenceRequest, decoupled: bool
    ) -> Awaitable[InferenceResponse | ResponseIterator]:
        return self._outgoing.call_async(request, decoupled)

    def is_model_ready(self, name: str, version: int) -> bool:
        return bool(self._channel.invoke({"op": "isModelReady", "name": name, "version": version}))

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None:
        encoded = {path: binascii.b2a_base64(data, newline=False).decode() for path, data in files.items()}
        self._channel.invoke({"op": "loadModel", "name": name, "config": config, "files": encoded})

    def unload_model(self, name: str, dependents: bool) -> None:
        self._channel.invoke({"op": "unloadModel", "name": name, "dependents": dependents})
