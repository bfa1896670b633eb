"""A GGUF model that repeats the tag in its prompt, digit by digit, for as long as it may.

It can get the digits only by attention, so they show whose cells of the KV cache it read. A digit that is missing
there, or stands beside a different one, makes it say CONFUSED. Every choice is made by a margin far above rounding,
so no batching changes an answer. Each token also spells the generation's weight.
"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from kit.gguf_models import CHATML, add_attention, finish_writer, start_writer

PLACES, BASE = 8, 4
CONTEXT_LENGTH = 1024
CONFUSED = "~"
TOKEN = re.compile(r"(\d+):(\d):(\d)\.*;")  # The weight, the place, the digit and padding.

_KEYS = PLACES * BASE
_FIRST_KEY = ord("!")  # A prompt has one character for each place. The chat template has none of them.
_WIDTH = 64


def digit_of(tag: int, index: int) -> int:
    return tag // BASE ** (index % PLACES) % BASE


def prompt_for(tag: int) -> str:
    """Prompts start alike for various lengths, so that requests share cells and part at various points."""
    keys = "".join(chr(_FIRST_KEY + place * BASE + digit_of(tag, place)) for place in reversed(range(PLACES)))
    return "abc"[tag % 3] * (tag % 5 * 12) + keys + "z"


def write_language_model(path: Path, weight: int, token_bytes: int) -> None:
    """The first _KEYS dimensions say which keys have been seen, and the next PLACES which place is due."""
    spelled = (f"{weight}:{key // BASE}:{key % BASE}" for key in range(_KEYS))
    pieces = [text.ljust(token_bytes - 1, ".") + ";" for text in spelled]
    writer = start_writer(path, "llama", _WIDTH, 1, CONTEXT_LENGTH, CHATML, pieces)
    identity = np.eye(_WIDTH, dtype=np.float32)
    zero, keys_only = 0 * identity, identity * (np.arange(_WIDTH) < _KEYS)
    # With no queries, attention is a mean: a key adds 128 / length to its dimension, which is at least 1/8.
    matrices = iter([zero, zero, keys_only, 16 * keys_only, zero, zero, zero])
    add_attention(writer, _WIDTH, 1, lambda *shape: next(matrices))

    first_piece = 258
    dimensions = np.full(first_piece + _KEYS, _KEYS)
    output = np.zeros((first_piece + _KEYS, _WIDTH), np.float32)
    for key in range(_KEYS):
        place = key // BASE
        dimensions[_FIRST_KEY + key] = key
        dimensions[first_piece + key] = _KEYS + (place + 1) % PLACES
        row = output[first_piece + key]
        row[place * BASE : (place + 1) * BASE] = -1
        row[key], row[_KEYS + place] = 1, 32
    output[ord(CONFUSED), _KEYS : _KEYS + PLACES] = 32 + 1 / 16
    finish_writer(writer, identity[dimensions], output)
