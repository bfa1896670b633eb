"""Turns an answer's tokens into pieces of text that are whole characters, and ends it at a stop string."""

from __future__ import annotations

from typing import Any

UNFINISHED = "\ufffd"
# A character takes up to four tokens of one byte.
CONTEXT_TOKENS = range(4, 9)


class AnswerText:
    def __init__(self, tokenizer: Any, prompt: list[int], stops: list[str]) -> None:
        self._tokenizer = tokenizer
        self._stops = stops
        # A token's text can depend on those before it: a tokenizer may drop the space that starts a text.
        tails = (prompt[-count:] for count in CONTEXT_TOKENS)
        self._before = next((tail for tail in tails if UNFINISHED not in self._decode(tail)), [])
        self._new: list[int] = []
        self._held = ""
        self.has_stopped = False

    def add(self, tokens: list[int], is_last: bool) -> str:
        """The text that is now certain."""
        self._new += tokens
        text = self._decode(self._before + self._new)[len(self._decode(self._before)) :]
        if is_last or (text and not text.endswith(UNFINISHED)):
            self._before, self._new = self._new, []
            # The limit of tokens can fall inside a character.
            self._held += text.rstrip(UNFINISHED)
        if found := [at for stop in self._stops if (at := self._held.find(stop)) >= 0]:
            self.has_stopped = True
            return self._held[: min(found)]
        certain = len(self._held) if is_last else self._start_of_possible_stop()
        piece, self._held = self._held[:certain], self._held[certain:]
        return piece

    def _start_of_possible_stop(self) -> int:
        held = self._held
        starts = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in self._stops))
        return next(starts, len(held))

    def _decode(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text
