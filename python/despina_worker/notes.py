"""Requests, responses and errors as notes, and back. src/worker/notes.ts is the twin of this file."""

from __future__ import annotations

import math
from typing import Any

from triton_python_backend_utils import InferenceRequest, InferenceResponse, Tensor, TritonError
from triton_python_backend_utils._errors import ErrorCode
from triton_python_backend_utils._parameters import Parameter, Parameters


def request_note(request: InferenceRequest) -> dict[str, object]:
    note: dict[str, object] = {"model": request._model_name, "version": request._model_version}
    if request._request_id:
        note["id"] = request._request_id
    if request._parameters:
        note["parameters"] = _encode_parameters(request._parameters)
    if request._correlation_id:
        note["sequence"] = _encode_value(request._correlation_id)
    if request._flags:
        note["flags"] = request._flags
    if request._timeout_us:
        note["timeoutUs"] = request._timeout_us
    if request._trace._call_id:
        note["traceOf"] = request._trace._call_id
    return note


def apply_request_note(request: InferenceRequest, note: dict[str, Any]) -> None:
    request._request_id = note["id"]
    request._flags = note["flags"]
    request._timeout_us = int(note["timeoutUs"])
    request._trace_context = note.get("traceContext")
    if note["parameters"]:
        request._parameters = _decode_parameters(note["parameters"])
    if "sequence" in note:
        request._correlation_id = _decode_value(note["sequence"])


def error_note(error: TritonError) -> dict[str, object]:
    return {"error": {"code": error.code().name, "message": error.message()}}


def parameters_note(parameters: Parameters) -> dict[str, object]:
    return {"parameters": _encode_parameters(parameters)}


def error_of(note: dict[str, Any]) -> TritonError:
    return TritonError(note["error"]["message"], ErrorCode[note["error"]["code"]])


def response_of(note: dict[str, Any] | None, tensors: list[Tensor]) -> InferenceResponse:
    if note is not None and "error" in note:
        return InferenceResponse(error=error_of(note))
    response = InferenceResponse(tensors)
    if note is not None:
        response._parameters = _decode_parameters(note["parameters"])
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
