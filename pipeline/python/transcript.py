"""What the two kinds of speech model are asked, and what they answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

from audio_file import AudioReader


@dataclass
class Recording:
    # Reads it from its start, at the given rate.
    open: Callable[[int], AudioReader]
    language: str
    prompt: str
    task: str
    temperature: float
    timestamps: bool


class Segment(TypedDict):
    start: float
    end: float
    text: str


@dataclass
class Transcript:
    text: str
    language: str
    secs: float
    segments: list[Segment]


def segment(start: float, end: float, text: str, secs: float) -> Segment:
    """A model may name a time after the recording's end."""
    return Segment(start=round(min(start, secs), 2), end=round(min(end, secs), 2), text=text)
