"""Unit tests of two models, with no server. Run `pip install ./python pytest`, then `pytest` on this file."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Any

import numpy as np

import triton_python_backend_utils as pb_utils

MODELS = Path(__file__).parents[1] / "models"


def load(name: str) -> Any:
    # Every model's module is called `model`, so a plain import could hold only one.
    return runpy.run_path(str(MODELS / name / "1/model.py"))["TritonPythonModel"]()


def request_with(name: str, array: np.ndarray[Any, Any]) -> pb_utils.InferenceRequest:
    inputs = [pb_utils.Tensor(name, array)]
    return pb_utils.InferenceRequest(model_name="", inputs=inputs, requested_output_names=[])


def test_word_count_answers_and_keeps_its_total() -> None:
    model = load("word_count")
    model.initialize({"model_name": "word_count"})
    responses = model.execute([request_with("text", np.array([text], object)) for text in (b"a b c", b"d")])
    assert [response.output_tensors()[0].as_numpy().item() for response in responses] == [3, 1]
    assert model.total.value() == 4


def test_countdown_streams_and_ends() -> None:
    request = request_with("start", np.array([2], np.int32))
    load("countdown").execute([request])
    sender = request.get_response_sender()
    assert [response.output_tensors()[0].as_numpy().item() for response in sender.responses] == [2, 1]
    assert sender.closed
