"""Names what a picture shows. Its settings are the parameters in config.pbtxt."""

from __future__ import annotations

from typing import Any

import numpy as np
from transformers import AutoModelForImageClassification

from checkpoint import Checkpoint
from image_model import ImageModel, Inputs
from rows import Result

ACTIVATIONS = {
    "none": lambda logits: logits,
    "sigmoid": lambda logits: logits.sigmoid(),
    "softmax": lambda logits: logits.softmax(-1),
}


class TritonPythonModel(ImageModel):
    def load(self, checkpoint: Checkpoint) -> Any:
        activation, top_k = (checkpoint.parameters.get(name, "") for name in ("activation", "top_k"))
        if activation not in ACTIVATIONS:
            raise ValueError(f"the parameter activation must be one of {', '.join(ACTIVATIONS)}")
        if not top_k.isdecimal() or int(top_k) == 0:
            raise ValueError("the parameter top_k must be a whole number above 0")
        self.activate: Any = ACTIVATIONS[activation]
        self.top_k = int(top_k)
        network = checkpoint.load_model(AutoModelForImageClassification)
        names = network.config.id2label
        self.labels = np.array([str(names.get(at, f"LABEL_{at}")) for at in range(len(names))], object)
        return network

    def answer(self, inputs: Inputs) -> list[Result]:
        logits = self.network(**inputs).logits.float().cpu()
        # From the logits, since large ones all have a sigmoid of 1.
        best = logits.topk(min(self.top_k, logits.shape[-1])).indices
        top_scores = self.activate(logits).gather(-1, best).numpy()
        return [
            {"label": labels[0], "score": scores[0], "top_labels": labels, "top_scores": scores}
            for labels, scores in zip(self.labels[best.numpy()], top_scores, strict=True)
        ]
