"""Scores a text, or a pair of texts. The parameter `activation` is softmax, sigmoid or none."""

from __future__ import annotations

from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import triton_python_backend_utils as pb_utils
from checkpoint import Checkpoint
from rows import Result
from text_model import Text, TextModel, Tokens

ACTIVATIONS = {"softmax": torch.nn.Softmax(-1), "sigmoid": torch.nn.Sigmoid(), "none": torch.nn.Identity()}


class TritonPythonModel(TextModel):
    def load(self, checkpoint: Checkpoint) -> None:
        activation = checkpoint.parameters.get("activation", "")
        if activation not in ACTIVATIONS:
            raise pb_utils.TritonModelException(
                f"the parameter activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}"
            )
        self.activation = ACTIVATIONS[activation]
        self.model = checkpoint.load_model(AutoModelForSequenceClassification)
        self.model.config.use_cache = False
        self.tokenizer = checkpoint.load(AutoTokenizer)
        # A decoder finds its last token by this, whatever the tokenizer pads with.
        self.pad_id = getattr(self.model.config.get_text_config(), "pad_token_id", None)

    def forward(self, batch: list[tuple[Text, Tokens]]) -> Any:
        return self.model(**self.padded(batch)).logits

    def finish(self, text: Text, outputs: list[Any]) -> Result:
        scores = self.activation(torch.from_numpy(outputs[0])).numpy()
        best = int(scores.argmax())
        return {"label": str(self.model.config.id2label[best]), "score": scores[best], "scores": scores}
