"""Counts the words in a text, and keeps Prometheus metrics of its own."""

import numpy as np

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import MetricFamily


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The series go when the model is unloaded, so there is nothing to release in finalize().
        labels = {"model": args["model_name"]}
        self.totals = MetricFamily(name="words_total", description="Words counted", kind=MetricFamily.COUNTER)
        self.total = self.totals.Metric(labels=labels)
        self.lengths = MetricFamily(
            name="text_words", description="Words a text", kind=MetricFamily.HISTOGRAM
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
