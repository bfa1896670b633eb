"""Turns texts into tokens, at a cost that is bounded however long they are."""

from __future__ import annotations

import itertools
from typing import Any

from rows import BadInput

# Bounds the work for a text that gives few tokens, such as one endless word.
MAX_CHARACTERS = 1 << 20
# A long text is measured in pieces, until there is enough to fill the model.
PIECE_CHARACTERS = 2048
# Each end of a piece may split a word, and so add tokens.
SPARE_TOKENS = 16


def too_long(limit: int, unit: str, remedy: str = 'set truncate to "right" or "left"') -> BadInput:
    return BadInput(f"the text is too long: this model takes {limit} {unit}. Shorten it, or {remedy}.")


def clip(tokenizer: Any, text: str, tokens: int, side: str) -> str:
    """Drops from one side what is not needed for more than that many tokens. The tokenizer makes the exact cut."""

    def part(start: int, stop: int) -> str:
        return text[start:stop] if side == "right" else text[max(len(text) - stop, 0) : len(text) - start]

    found = 0
    for stop in range(PIECE_CHARACTERS, min(len(text), MAX_CHARACTERS), PIECE_CHARACTERS):
        found += max(_count(tokenizer, part(stop - PIECE_CHARACTERS, stop)) - SPARE_TOKENS, 0)
        if found > tokens:
            return part(0, stop)
    return part(0, MAX_CHARACTERS)


def clip_all(tokenizer: Any, texts: list[str], tokens: int, side: str) -> list[str]:
    """One text or a pair. Of two that must both be cut the longer keeps the odd token, so it stays the longer."""
    kept = [clip(tokenizer, text, tokens, side) for text in texts]
    if len(texts) == 1 or kept == texts:
        return kept
    counts = [_count(tokenizer, text) for text in kept]
    if min(counts) > tokens:
        longer = _longer(tokenizer, texts)
        kept[longer] = clip(tokenizer, texts[longer], counts[1 - longer], side)
    return kept


def encode(tokenizer: Any, texts: list[str], **options: Any) -> Any:
    """One text or a pair, as a batch of one: otherwise an empty second text would count as none."""
    return tokenizer(*([text] for text in texts), verbose=False, **options)


def describe(tokenizer: Any, texts: list[str]) -> list[dict[str, Any]]:
    """All the tokens, with their offsets in UTF-8."""
    if not tokenizer.is_fast:
        raise BadInput(f"{type(tokenizer).__name__} cannot say where its tokens lie in a text")
    if any(len(text) > MAX_CHARACTERS for text in texts):
        raise too_long(MAX_CHARACTERS, "characters", "send it in parts")
    (found,) = encode(tokenizer, texts).encodings
    offsets = [[0, *itertools.accumulate(len(char.encode()) for char in text)] for text in texts]
    return [
        {"id": token_id, "text": token, "special": True, "start": None, "stop": None}
        if part is None
        else {
            "id": token_id,
            "text": texts[part][start:stop],
            "special": False,
            "start": offsets[part][start],
            "stop": offsets[part][stop],
        }
        for token_id, token, part, (start, stop) in zip(
            found.ids, found.tokens, found.sequence_ids, found.offsets, strict=True
        )
    ]


def _longer(tokenizer: Any, pair: list[str]) -> int:
    """The index of the text with more tokens, and 1 for a tie. It costs what the shorter does."""
    short = int(len(pair[1]) < len(pair[0]))
    counts = [_count(tokenizer, pair[short][:MAX_CHARACTERS])] * 2
    counts[1 - short] = _count(tokenizer, clip(tokenizer, pair[1 - short], counts[short], "right"))
    return int(counts[1] >= counts[0])


def _count(tokenizer: Any, text: str) -> int:
    return len(encode(tokenizer, [text], add_special_tokens=False)["input_ids"][0])
