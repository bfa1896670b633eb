"""A job is one request, or one whole sequence, with the answers that it must get and those that it got."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass

import numpy as np

from .answers import Answers
from .language_model import PLACES, TOKEN, digit_of, prompt_for
from .models import Model

# The statuses of errors that have none from their protocol.
IN_STREAM = "in stream"
DROPPED = "dropped"

_tags = itertools.count(1)


@dataclass(frozen=True)
class Error:
    status: str
    message: str


class Job:
    """`count` is the length of a stream or a sequence. `width` is that of a stream's parts, or of an input.

    Each token of a language model is one answer.
    """

    def __init__(self, model: Model, width: int, count: int = 1) -> None:
        self.model, self.width, self.count = model, width, count
        self.tag = next(_tags)
        self.requests = count if model.sequences else 1
        self.answers = Answers(count, self.expected)
        self.errors: list[Error] = []
        self.ended_requests = 0
        self.sent, self.ended = math.inf, math.inf

    def send(self, step: int) -> tuple[str, np.ndarray, dict[str, int | bool]]:
        """The id, the input and the parameters of a request that is about to leave."""
        self.sent = min(self.sent, time.monotonic())
        edges = {"sequence_id": self.tag, "sequence_start": step == 0, "sequence_end": step == self.count - 1}
        return self.request_id(step), self._input(step), edges if self.model.sequences else {}

    def send_prompt(self) -> tuple[str, dict[str, int]]:
        """The prompt and the settings of a request to a language model that is about to leave."""
        self.sent = min(self.sent, time.monotonic())
        return prompt_for(self.tag), {"max_tokens": self.count, "temperature": 0}

    def request_id(self, step: int) -> str:
        return f"{self.tag}-{step}"

    def answer(self, values: np.ndarray) -> None:
        if self.errors:
            self.answers.reject("wrong", f"an answer came after the error {self.errors[0]}")
        self.answers.add(values)

    def answer_text(self, text: str) -> None:
        for start in range(0, len(text), self.model.token_bytes):
            token = text[start : start + self.model.token_bytes]
            if len(token) < self.model.token_bytes or not (match := TOKEN.fullmatch(token)):
                return self.answers.reject("wrong", f"{token[:40]!r} is none of its tokens")
            weight, place, digit = map(int, match.groups())
            # Places repeat, so it is taken for the nearest answer that has this one.
            due = len(self.answers.indexes)
            index = due + (place - due + PLACES // 2) % PLACES - PLACES // 2
            self.answer(np.array([0, digit, index]) + weight)

    def end_request(self) -> None:
        self.ended_requests += 1
        if self.ended_requests > self.requests:
            self.answers.reject("doubled", "a request ended twice")
        if self.ended_requests == self.requests:
            self.ended = time.monotonic()

    def break_off(self, error: Error) -> None:
        """Its connection or call has failed, which matters only if it was still open."""
        if self.ended_requests < self.requests:
            self.errors.append(error)
            self.ended = time.monotonic()
            self.sent = min(self.sent, self.ended)

    def __str__(self) -> str:
        return f"job {self.tag} ({self.count} x {self.width}) to '{self.model.name}'"

    def _input(self, step: int) -> np.ndarray:
        if self.model.decoupled:
            return np.array([0, self.tag, self.count, self.width], np.int32)
        values = (np.arange(self.width, dtype=np.int32) * 509 + self.tag) & 0xFFFFF
        values[:4] = 0, self.tag, step, step + 1
        return values

    def expected(self, index: int) -> np.ndarray:
        if self.model.is_language:
            return np.array([0, digit_of(self.tag, index), index])
        if self.model.decoupled:
            own = (
                0 if index % 2 else self.tag
            )  # Every other part is common to all streams, for a cache to hit.
            values = np.arange(self.width, dtype=np.int32) + own + index
            values[:3] = 0, own, index
            return values
        values = self._input(index)
        values[3] = (index + 1) * (index + 2) // 2  # A sequence's running total.
        return np.tile(values, self.model.repeat)
