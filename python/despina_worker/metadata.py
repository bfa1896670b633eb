"""Requests, responses and errors as metadata, and back. src/worker/metadata.ts is the twin of this file."""

from __future__ import annotations

import math
from typing import Any

from triton_python_backend_utils import InferenceRequest, InferenceResponse, Tensor, TritonError
from triton_python_backend_utils._errors import ErrorCode
from triton_python_backend_utils._parameters import Parameter, Parameters


def request_metadata(request: InferenceRequest) -> dict[str, object]:
    metadata: dict[str, object] = {"model": request._model_name, "version": request._model_version}
    if request._request_id:
        metadata["id"] = request._request_id
    if request._parameters:
        metadata["parameters"] = _encode_parameters(request._parameters)
    if request._correlation_id:
        metadata["sequence"] = _encode_value(request._correlation_id)
    if request._flags:
        metadata["flags"] = request._flags
    if request._timeout_us:
        metadata["timeoutUs"] = request._timeout_us
    if request._trace._call_id:
        metadata["traceOf"] = request._trace._call_id
    return metadata


def apply_request_metadata(request: InferenceRequest, metadata: dict[str, Any]) -> None:
    request._request_id = metadata["id"]
    request._flags = metadata["flags"]
    request._timeout_us = int(metadata["timeoutUs"])
    request._trace_context = metadata.get("traceContext")
    if metadata["parameters"]:
        request._parameters = _decode_parameters(metadata["parameters"])
    if "sequence" in metadata:
        request._correlation_id = _decode_value(metadata["sequence"])


def error_metadata(error: TritonError) -> dict[str, object]:
    return {"error": {"code": error.code().name, "message": error.message()}}


def parameters_metadata(parameters: Parameters) -> dict[str, object]:
    return {"parameters": _encode_parameters(parameters)}


def error_of(metadata: dict[str, Any]) -> TritonError:
    return TritonError(metadata["error"]["message"], ErrorCode[metadata["error"]["code"]])


def response_of(metadata: dict[str, Any] | None, tensors: list[Tensor]) -> InferenceResponse:
    if metadata is not None and "error" in metadata:
        return InferenceResponse(error=error_of(metadata))
    response = InferenceResponse(tensors)
    if metadata is not None:
        response._parameters = _decode_parameters(metadata["parameters"])
    return response


def number_text(number: float) -> str:
    """As JavaScript reads it."""
    return (
        repr(number)
        if math.isfinite(number)
        else repr(number).replace("inf", "Infinity").replace("nan", "NaN")
    )


def _encode_parameters(parameters: Parameters) -> list[tuple[str, object]]:
    return [(key, _encode_value(value)) for key, value in parameters.items()]


def _decode_parameters(pairs: list[Any]) -> Parameters:
    return {key: _decode_value(value) for key, value in pairs}


def _encode_value(value: Parameter) -> object:
    if isinstance(value, (bool, str)):
        return value
    return {"integer": str(int(value))} if isinstance(value, int) else {"double": number_text(value)}


def _decode_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return int(value["integer"]) if "integer" in value else float(value["double"])
