"""What the tasks on text share: their inputs, the cut of a long text, and batches of similar length."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import triton_python_backend_utils as pb_utils
from checkpoint import Checkpoint
from grouping import group_by_length
from rows import BadInput, Result, Row, RowModel, stop_if_cancelled, text_in
from tokenizing import MAX_CHARACTERS, clip_all, describe, encode, too_long

# A forward pass costs about as much as this many more tokens in it.
PASS_COST = {"cpu": 40, "cuda": 2048}
MAX_PASS_TOKENS = {"cpu": 2048, "cuda": 16384}

# By the name of an input of the network: a number for each token.
Tokens = dict[str, list[int]]


@dataclass
class Text:
    request: pb_utils.InferenceRequest
    # As much of the text, or of each of a pair, as the tokenizer needs.
    parts: list[str]
    prompt: str
    # The side that loses tokens.
    side: str
    # What goes through the network. Most tasks have one window for a text.
    windows: list[Tokens]
    token_count: int


class TextModel(RowModel):
    """A task says how to `load`, how to run one `forward` pass, and how to `finish` a text."""

    tokenizer: Any
    # None if the network cannot tell padding from text.
    pad_id: int | None

    def load(self, checkpoint: Checkpoint) -> None:
        """Sets `tokenizer` and `pad_id`."""
        raise NotImplementedError

    def forward(self, batch: list[tuple[Text, Tokens]]) -> Any:
        """A tensor with a row for each window."""
        raise NotImplementedError

    def finish(self, text: Text, outputs: list[Any]) -> Result:
        raise NotImplementedError

    def initialize(self, args: dict[str, str]) -> None:
        checkpoint = Checkpoint(args)
        self.device = checkpoint.device
        self.max_tokens = int(checkpoint.parameters["max_tokens"])
        self.max_pass_tokens = int(
            checkpoint.parameters.get("max_pass_tokens", MAX_PASS_TOKENS[self.device.type])
        )
        self.load(checkpoint)
        self.default_side = self.tokenizer.truncation_side
        if self.max_tokens <= self.tokenizer.num_special_tokens_to_add(pair=True):
            raise pb_utils.TritonModelException("the parameter max_tokens must leave room for text")
        if self.pad_id is None or not self._ignores_padding():
            pb_utils.Logger.log_warn(
                f"padding would change the answers of '{args['model_name']}', so it runs one text at a time"
            )
            self.max_pass_tokens = 0

    def prompt_for(self, name: str | None) -> str:
        if name is not None:
            raise BadInput(f"there is no prompt named {name!r}: this model has no prompts")
        return ""

    def prepare(self, row: Row, request: pb_utils.InferenceRequest) -> Text | Result:
        stop_if_cancelled(request)
        parts = [part for name in ("text", "text_pair") if (part := text_in(row, name)) is not None]
        prompt, truncate = self.prompt_for(text_in(row, "prompt_name")), text_in(row, "truncate")
        if truncate not in (None, "right", "left", "none"):
            raise BadInput(f'truncate must be "right", "left" or "none", not {truncate[:40]!r}')
        if request.requested_output_names() == {"tokens"}:
            return {"tokens": json.dumps(describe(self.tokenizer, [prompt + parts[0], *parts[1:]]))}
        return self.read(request, parts, prompt, truncate)

    def read(
        self, request: pb_utils.InferenceRequest, parts: list[str], prompt: str, truncate: str | None
    ) -> Text:
        side = truncate if truncate in ("right", "left") else self.default_side
        kept, found = self.tokenize(parts, prompt, self.max_tokens, None if truncate == "none" else side)
        tokens = {name: rows[0] for name, rows in found.items()}
        if not tokens["input_ids"]:
            raise BadInput("this model cannot take a text without tokens")
        return Text(request, kept, prompt, side, [tokens], len(tokens["input_ids"]))

    def tokenize(self, parts: list[str], prompt: str, limit: int, side: str | None) -> tuple[list[str], Any]:
        """What was read of each part, and its encoding. With no side to cut, it must fit."""
        kept = clip_all(self.tokenizer, parts, limit, side or "right")
        self.tokenizer.truncation_side = side or "right"
        # One token more than fits shows that it does not.
        length = limit if side else limit + 1
        found = encode(self.tokenizer, [prompt + kept[0], *kept[1:]], truncation=True, max_length=length)
        if len(found["input_ids"][0]) > limit:
            raise too_long(limit, "tokens")
        if side is None and kept != parts:
            raise too_long(MAX_CHARACTERS, "characters")
        return kept, found

    def run(self, prepared: list[Text | Result]) -> list[Result]:
        windows = [(text, each) for text in prepared if isinstance(text, Text) for each in text.windows]
        lengths = [len(tokens["input_ids"]) for _, tokens in windows]
        outputs: dict[int, Any] = {}
        for group in group_by_length(lengths, PASS_COST[self.device.type], self.max_pass_tokens):
            batch = [windows[at] for at in group]
            # The other requests' work would be lost, so only a batch that nobody waits for is given up.
            if all(text.request.is_cancelled() for text, _ in windows):
                stop_if_cancelled(batch[0][0].request)
            outputs.update(zip(group, self.forward(batch).float().cpu().numpy(), strict=True))
        ordered = (outputs[at] for at in range(len(windows)))
        return [
            self.finish(text, [next(ordered) for _ in text.windows]) | {"token_count": text.token_count}
            if isinstance(text, Text)
            else text
            for text in prepared
        ]

    def padded(self, batch: list[tuple[Text, Tokens]]) -> dict[str, Any]:
        """Always on the right: padding on the left would move a text's positions."""
        length = max(len(tokens["input_ids"]) for _, tokens in batch)
        inputs = {}
        for name in batch[0][1]:
            array = np.full((len(batch), length), (self.pad_id or 0) if name == "input_ids" else 0, np.int64)
            for row, (_, tokens) in zip(array, batch, strict=True):
                row[: len(tokens[name])] = tokens[name]
            inputs[name] = torch.from_numpy(array).to(self.device)
        return inputs

    def _ignores_padding(self) -> bool:
        """Some networks take no mask, or read their last position. No setting says which, so this tries it."""
        request = pb_utils.InferenceRequest(model_name="", inputs=[], requested_output_names=[])
        texts = [self.read(request, [words], "", "right") for words in ("a moon", "a small moon of ice " * 4)]
        batch = [(text, text.windows[0]) for text in texts]
        with torch.inference_mode():
            alone = self.forward(batch[:1])[0]
            beside = self.forward(batch)[0][: len(alone)]
        rounding = 1e-4 if alone.dtype == torch.float32 else 8 * torch.finfo(alone.dtype).eps
        return bool((alone - beside).abs().max() <= rounding * alone.abs().max())
