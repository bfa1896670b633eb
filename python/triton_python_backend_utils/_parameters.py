"""The parameters of a request or a response."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Union

from ._errors import TritonModelException

Parameter = Union[bool, int, float, str]
Parameters = Mapping[str, Parameter]

NO_PARAMETERS: Parameters = {}


def checked_parameters(given: object) -> Parameters:
    """A copy. Clients may send a float, but as in Triton a model may not."""
    if given is None:
        return NO_PARAMETERS
    if not isinstance(given, dict):
        raise TritonModelException(f"Expect {dict}, got {type(given)}")
    for key, value in given.items():
        if not isinstance(key, str):
            raise TritonModelException(f"Expect parameters keys to have type str, found type {type(key)}")
        if not isinstance(value, (int, str)):
            raise TritonModelException(
                f"Expect parameters values to have type bool/int/str, found type {type(value)}"
            )
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise TritonModelException(f"Parameter '{key}' does not fit in 64 bits. Pass it as a str.")
    return dict(given)


def parameters_json(parameters: Parameters) -> str:
    return json.dumps(parameters, ensure_ascii=False, separators=(",", ":")) if parameters else "{}"
