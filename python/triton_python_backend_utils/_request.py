from __future__ import annotations

from collections.abc import Awaitable, Collection, Iterable
from enum import Enum
from typing import Any, Literal, overload

from . import _server_api
from ._arguments import instance, integer, listed, text, wrong_type
from ._errors import TritonModelException
from ._parameters import NO_PARAMETERS, Parameters, checked_parameters, parameters_json
from ._response import InferenceResponse
from ._streams import InferenceResponseSender, ResponseIterator
from ._tensor import Tensor, checked_tensors

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2

# Triton puts these arguments after optional ones, which Python allows only if they have a default.
_REQUIRED: Any = None


class MemoryType(Enum):
    TRITONSERVER_MEMORY_GPU = 0
    TRITONSERVER_MEMORY_CPU = 1


TRITONSERVER_MEMORY_GPU = MemoryType.TRITONSERVER_MEMORY_GPU
TRITONSERVER_MEMORY_CPU = MemoryType.TRITONSERVER_MEMORY_CPU


class PreferredMemory:
    """Has no effect: the outputs of a call always come in CPU memory."""

    def __init__(self, preferred_memory_type: MemoryType, preferred_device_id: int = 0) -> None:
        instance("preferred_memory_type", preferred_memory_type, MemoryType)
        integer("preferred_device_id", preferred_device_id, 0, 2**31)


class InferenceTrace:
    """Given to a new request, it makes that call a child of the request that it came from."""

    def __init__(self, call_id: int = 0, context: str | None = None) -> None:
        self._call_id = call_id
        self._context = context

    def get_context(self) -> str | None:
        """If OpenTelemetry traces the request: its `traceparent` and `tracestate`, as a JSON object."""
        return self._context


_ANY_MEMORY = PreferredMemory(TRITONSERVER_MEMORY_CPU)
_NO_TRACE = InferenceTrace()


class InferenceRequest:
    """What `execute` is given, and what a model makes in order to call another."""

    # A request from the server sets only what differs from these.
    _request_id = ""
    _correlation_id: int | str = 0
    _model_name = ""
    _model_version = -1
    _flags = 0
    _timeout_us = 0
    _trace = _NO_TRACE
    _trace_context: str | None = None
    _parameters = NO_PARAMETERS
    _reschedule = False
    _sender: InferenceResponseSender | None = None

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = _REQUIRED,
        requested_output_names: Iterable[str] = _REQUIRED,
        model_name: str | bytes = _REQUIRED,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory = _ANY_MEMORY,
        trace: InferenceTrace = _NO_TRACE,
        parameters: Parameters | None = None,
    ) -> None:
        self._request_id = text("request_id", request_id)
        self._correlation_id = _checked_correlation_id(correlation_id)
        self._model_name = text("model_name", model_name)
        self._model_version = integer("model_version", model_version, -1, 2**63)
        self._outputs: Collection[str] = _checked_outputs(requested_output_names)
        self._inputs = checked_tensors("Input tensor", inputs)
        self._timeout_us = integer("timeout", timeout, 0, 2**64)
        self._trace = instance("trace", trace, InferenceTrace)
        self._parameters = checked_parameters(parameters)
        self.set_flags(flags)
        instance("preferred_memory", preferred_memory, PreferredMemory)

    def inputs(self) -> list[Tensor]:
        return self._inputs.copy()

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def request_id(self) -> str:
        return self._request_id

    def correlation_id(self) -> int | str:
        """The id of its sequence, or 0."""
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = integer("flags", flags, 0, 2**32)

    def timeout(self) -> int:
        """In microseconds."""
        return self._timeout_us

    def parameters(self) -> str:
        """A JSON object."""
        return parameters_json(self._parameters)

    def trace(self) -> InferenceTrace:
        return self._trace

    def is_cancelled(self) -> bool:
        return False

    def set_release_flags(self, flags: int) -> None:
        """With TRITONSERVER_REQUEST_RELEASE_RESCHEDULE, the request comes to `execute` again."""
        self._reschedule = integer("flags", flags, 0, 2**32) == TRITONSERVER_REQUEST_RELEASE_RESCHEDULE

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            self._sender = InferenceResponseSender()
        return self._sender

    @overload
    def exec(self, decoupled: Literal[False] = False) -> InferenceResponse: ...
    @overload
    def exec(self, decoupled: Literal[True]) -> ResponseIterator: ...
    @overload
    def exec(self, decoupled: bool) -> InferenceResponse | ResponseIterator: ...
    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        """Calls the model that the request names. A failure is not raised: it is the response's error."""
        return _server_api.current.call(self, decoupled)

    @overload
    def async_exec(self, decoupled: Literal[False] = False) -> Awaitable[InferenceResponse]: ...
    @overload
    def async_exec(self, decoupled: Literal[True]) -> Awaitable[ResponseIterator]: ...
    @overload
    def async_exec(self, decoupled: bool) -> Awaitable[InferenceResponse | ResponseIterator]: ...
    def async_exec(self, decoupled: bool = False) -> Awaitable[InferenceResponse | ResponseIterator]:
        """The call starts at once. Cancelling the result cancels it."""
        return _server_api.current.call_async(self, decoupled)


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    for tensor in inference_request.inputs():
        if tensor.name() == name:
            return tensor
    return None


def _checked_correlation_id(given: object) -> int | str:
    if isinstance(given, (str, bytes)):
        return text("correlation_id", given)
    if given is None:
        raise wrong_type("correlation_id", "an int or a str", given)
    if not hasattr(given, "__index__"):
        raise TritonModelException("Correlation ID must be integer or string")
    return integer("correlation_id", given, 0, 2**64)


def _checked_outputs(given: Iterable[str]) -> Collection[str]:
    names = dict.fromkeys(text("an output's name", name) for name in listed("requested_output_names", given))
    if "" in names:
        raise TritonModelException("Requested output name should not be empty.")
    return names
