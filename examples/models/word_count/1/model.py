"""Counts the words in a text, and keeps Prometheus metrics of its own."""

from __future__ import annotations

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The series go when the model is unloaded, so there is nothing to release in finalize().
        labels = {"model": args["model_name"]}
        self.totals = pb_utils.MetricFamily(
            name="words_total", description="Words counted", kind=pb_utils.MetricFamily.COUNTER
        )
        self.total = self.totals.Metric(labels=labels)
        self.lengths = pb_utils.MetricFamily(
            name="text_words", description="Words a text", kind=pb_utils.MetricFamily.HISTOGRAM
        )
        self.length = self.lengths.Metric(labels=labels, buckets=[1, 10, 100])

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        responses = []
        for request in requests:
            (text,) = request.inputs()
            words = len(text.as_numpy()[0].split())
            self.total.increment(words)
            self.length.observe(words)
            responses.append(
                pb_utils.InferenceResponse([pb_utils.Tensor("words", np.array([words], np.int32))])
            )
        return responses
