from __future__ import annotations

from collections.abc import Iterable

from ._arguments import instance
from ._errors import TritonError
from ._parameters import NO_PARAMETERS, Parameters, checked_parameters, parameters_json
from ._tensor import Tensor, checked_tensors


class InferenceResponse:
    """Outputs, or an error. The client of a response that has both gets only the error."""

    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        self._tensors = checked_tensors("Output tensor", output_tensors)
        self._error = None if error is None else instance("error", error, TritonError)
        self._parameters = NO_PARAMETERS if parameters is None else checked_parameters(parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._tensors.copy()

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        """A JSON object."""
        return parameters_json(self._parameters)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    for tensor in inference_response.output_tensors():
        if tensor.name() == name:
            return tensor
    return None
