"""
Finds the entities in a text, as transformers' aggregation_strategy="simple" does. A text that is not to be cut
is read in overlapping windows, up to the parameter `max_text_tokens`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

import triton_python_backend_utils as pb_utils
from checkpoint import Checkpoint
from rows import Result
from text_model import Text, TextModel, Tokens


@dataclass
class Document(Text):
    # The text's own tokens, without those that frame each window, and where they lie in `parts[0]`.
    ids: list[int]
    offsets: list[tuple[int, int]]
    # The characters that were dropped before `parts[0]`.
    dropped: int
    # For each window: the positions whose labels count.
    labelled: list[slice]


class TritonPythonModel(TextModel):
    def load(self, checkpoint: Checkpoint) -> None:
        self.max_text_tokens = int(checkpoint.parameters["max_text_tokens"])
        self.model = checkpoint.load_model(AutoModelForTokenClassification)
        self.model.config.use_cache = False
        self.tokenizer = checkpoint.load(AutoTokenizer)
        if not self.tokenizer.is_fast:
            raise pb_utils.TritonModelException(
                f"{type(self.tokenizer).__name__} cannot say where an entity lies in a text. Serve a model "
                "that has a tokenizer.json."
            )
        self.pad_id = self.tokenizer.pad_token_id or 0

    def read(
        self, request: pb_utils.InferenceRequest, parts: list[str], prompt: str, truncate: str | None
    ) -> Document:
        side = truncate if truncate in ("right", "left") else None
        kept, found = self.tokenize(parts[:1], "", self.max_tokens if side else self.max_text_tokens, side)
        (encoding,) = found.encodings
        own = [at for at, part in enumerate(encoding.sequence_ids) if part is not None]
        head, tail = (own[0], own[-1] + 1) if own else (0, 0)
        windows, labelled = [], []
        for seen, counted in _windows(len(own), self.max_tokens - (len(encoding) - len(own))):
            windows.append(
                {name: row[:head] + row[head:tail][seen] + row[tail:] for name, (row,) in found.items()}
            )
            labelled.append(slice(head + counted.start, head + counted.stop))
        ids, offsets = encoding.ids[head:tail], encoding.offsets[head:tail]
        dropped = len(parts[0]) - len(kept[0]) if side == "left" else 0
        return Document(
            request, kept, "", side or "", windows, len(encoding), ids, offsets, dropped, labelled
        )

    def forward(self, batch: list[tuple[Text, Tokens]]) -> Any:
        return self.model(**self.padded(batch)).logits

    def finish(self, text: Text, outputs: list[Any]) -> Result:
        assert isinstance(text, Document)
        if not outputs:
            return {"entities": "[]"}
        logits = np.concatenate([each[part] for each, part in zip(outputs, text.labelled, strict=True)])
        scores, classes = (each.numpy() for each in torch.from_numpy(logits).softmax(-1).max(-1))
        labels = [str(self.model.config.id2label[each]) for each in classes.tolist()]
        entities = [
            {
                "entity_group": group,
                "score": float(scores[span].mean()),
                "word": self._word(text, span),
                "start": text.dropped + text.offsets[span.start][0],
                "end": text.dropped + text.offsets[span.stop - 1][1],
            }
            for span in _spans(labels)
            if (group := labels[span.start].split("-", 1)[-1]) != "O"
        ]
        return {"entities": json.dumps(entities)}

    def _word(self, text: Document, span: slice) -> str:
        unknown = self.tokenizer.unk_token_id
        tokens = [
            text.parts[0][start:end] if token == unknown else self.tokenizer.convert_ids_to_tokens(token)
            for token, (start, end) in zip(text.ids[span], text.offsets[span], strict=True)
        ]
        return str(self.tokenizer.convert_tokens_to_string(tokens))


def _windows(count: int, room: int) -> list[tuple[slice, slice]]:
    """
    The tokens that each window sees, and those among them that it labels. Neighbours share a quarter, and each
    labels its half of that, so no token is judged at an edge that the text does not have.
    """
    margin = room // 8
    windows, done = [], 0
    while done < count:
        start = max(min(done - margin, count - room), 0)
        stop = count if start + room >= count else start + room - margin
        windows.append((slice(start, start + room), slice(done - start, stop - start)))
        done = stop
    return windows


def _spans(labels: list[str]) -> list[slice]:
    """Runs of one kind. A label that starts with B- starts a new one."""
    kinds = [label[2:] if label.startswith(("B-", "I-")) else label for label in labels]
    starts = [
        at
        for at, label in enumerate(labels)
        if at == 0 or label.startswith("B-") or kinds[at] != kinds[at - 1]
    ]
    return list(map(slice, starts, [*starts[1:], len(labels)]))
