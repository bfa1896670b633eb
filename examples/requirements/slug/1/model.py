"""Turns a title into part of a URL, with a package that only this model's environment has."""

from __future__ import annotations

import numpy as np
from slugify import slugify  # type: ignore[import-not-found]

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        responses = []
        for request in requests:
            (title,) = request.inputs()
            slug = slugify(title.as_numpy()[0].decode(errors="replace"))
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("slug", np.array([slug], object))]))
        return responses
