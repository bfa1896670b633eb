"""Whisper, 30 seconds at a time. Each window starts where the last whole segment ended."""

from __future__ import annotations

import math
from collections.abc import Generator
from itertools import count, pairwise
from typing import Any

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from audio_file import AudioReader
from checkpoint import Checkpoint
from job_loop import Work
from rows import BadInput
from token_batch import Network, Sequence
from token_scheduler import TokenScheduler
from transcript import Recording, Segment, Transcript, segment

MULTILINGUAL_VOCABULARY = 51_865
FRAMES_PER_TIMESTAMP = 2
# A frame of the spectrogram reaches this many frames to each side.
MARGIN_FRAMES = 2
# Features are cut off this far below the loudest of the whole recording.
FEATURE_RANGE = 2.0
MAX_PROMPT_CHARACTERS = 8192
WINDOWS_ENCODED_TOGETHER = 4


class Detection(Sequence):
    """Its one token is the language."""

    def __init__(self, start: int, features: Any, languages: list[int]) -> None:
        super().__init__([start], features, features.shape[1] // FRAMES_PER_TIMESTAMP)
        self._languages = languages

    def take(self, logits: Any) -> None:
        self.tokens.append(self._languages[int(logits[0, self._languages].argmax())])
        self.done = True


class Window(Sequence):
    def __init__(
        self, model: Whisper, prefix: list[int], features: Any, timestamps: bool, temperature: float
    ) -> None:
        super().__init__(prefix.copy(), features, features.shape[1] // FRAMES_PER_TIMESTAMP)
        self._model = model
        self._begin = len(prefix)
        self._temperature = temperature
        self._rules = (
            transformers.WhisperTimeStampLogitsProcessor(model.settings, len(prefix)) if timestamps else None
        )

    def take(self, logits: Any) -> None:
        logits[0, self._model.suppressed] = -math.inf
        if len(self.tokens) == self._begin:
            logits[0, self._model.settings.begin_suppress_tokens or []] = -math.inf
        if self._rules:
            logits = self._rules(torch.tensor([self.tokens]), logits)
        if self._temperature > 0:
            token = int(((logits - logits.max()) / self._temperature).softmax(-1).multinomial(1))
        else:
            token = int(logits.argmax())
        if token != self._model.end:
            self.tokens.append(token)
        self.done = token == self._model.end or len(self.tokens) >= self._model.max_tokens


class Whisper:
    def __init__(self, checkpoint: Checkpoint, slots: int) -> None:
        model = checkpoint.load_model(transformers.AutoModelForSpeechSeq2Seq)
        self._extractor = checkpoint.load(transformers.AutoFeatureExtractor)
        self._tokenizer = checkpoint.load(transformers.AutoTokenizer)
        self._ids: dict[str, int] = self._tokenizer.get_vocab()
        self.end = self._ids["<|endoftext|>"]
        self.max_tokens: int = model.config.max_target_positions
        # Older fine-tuned models have few of these settings, so the tokens come from the vocabulary.
        self.settings = model.generation_config
        self.settings.update(eos_token_id=self.end)
        self.settings.no_timestamps_token_id = self._ids["<|notimestamps|>"]
        self.suppressed = torch.tensor(self.settings.suppress_tokens or [], dtype=torch.long)
        is_multilingual = model.config.vocab_size >= MULTILINGUAL_VOCABULARY
        self._languages = {
            self._ids[f"<|{code}|>"]: code
            for code in LANGUAGES
            if is_multilingual and f"<|{code}|>" in self._ids
        }
        start_tokens = WINDOWS_ENCODED_TOGETHER * (model.config.max_source_positions + self.max_tokens)
        self.step = TokenScheduler(Network(model), slots, math.inf, start_tokens).step

    def transcribe(self, recording: Recording) -> Generator[Work | None, None, Transcript]:
        language, task = self._language(recording.language), self._task(recording.task)
        prompt = self._prompt(recording.prompt)
        rate, hop = self._extractor.sampling_rate, self._extractor.hop_length
        length, peak = yield from self._measure(recording.open(rate))
        is_long = length > self._extractor.n_samples
        timestamps = recording.timestamps or is_long
        reader = recording.open(rate)
        start = self._ids["<|startoftranscript|>"]
        tokens: list[int] = []
        segments: list[Segment] = []
        seek = 0
        while seek < max(length // hop, 1):
            features = self._long(reader, seek, peak) if is_long else self._short(reader, seek)
            frames = features.shape[1]
            features = torch.nn.functional.pad(features, (0, self._extractor.nb_max_frames - frames))
            encoded = None
            if not language:
                detection = Detection(start, features, list(self._languages))
                yield detection
                language, encoded = self._languages[detection.tokens[-1]], detection.encoded
            prefix = [*prompt, start]
            if self._languages:
                prefix += [self._ids[f"<|{language}|>"], self._ids[f"<|{task}|>"]]
            if not timestamps:
                prefix.append(self.settings.no_timestamps_token_id)
            window = Window(self, prefix, features, timestamps, recording.temperature)
            window.encoded = encoded
            yield window
            spans, used = self._split(window.tokens[len(prefix) :], frames)
            for first, last, words in spans:
                tokens += words
                times = (seek + first) * hop / rate, (seek + last) * hop / rate
                segments.append(segment(*times, self._tokenizer.decode(words), length / rate))
            seek += used
        return Transcript(self._tokenizer.decode(tokens).strip(), language, length / rate, segments)

    def _language(self, asked: str) -> str:
        """Empty if it is to be detected."""
        known = list(self._languages.values()) or ["en"]
        name = asked or (getattr(self.settings, "language", None) if self._languages else "en")
        if not name:
            return ""
        plain = name.strip("<|> ").lower().replace("_", "-").split("-")[0]
        code: str = TO_LANGUAGE_CODE.get(plain, plain)
        if code not in known:
            raise BadInput(f"this model has no language '{name[:40]}'. It has {', '.join(sorted(known))}.")
        return code

    def _task(self, asked: str) -> str:
        if asked == "translate" and not self._languages:
            raise BadInput("this model knows only English, so it cannot translate. Use a multilingual one.")
        return asked or getattr(self.settings, "task", None) or "transcribe"

    def _prompt(self, text: str) -> list[int]:
        """It stands for what was said before, so its end is what counts."""
        if not text.strip():
            return []
        tail = " " + text.strip()[-MAX_PROMPT_CHARACTERS:]
        ids: list[int] = self._tokenizer.encode(tail, add_special_tokens=False, verbose=False)
        if max(ids) >= self.end:
            token = self._tokenizer.convert_ids_to_tokens(max(ids))
            raise BadInput(f"the prompt holds {token}, which is one of the model's own tokens. Leave it out.")
        return [self._ids["<|startofprev|>"], *ids[-(self.max_tokens // 2 - 1) :]]

    def _measure(self, reader: AudioReader) -> Generator[None, None, tuple[int, float]]:
        """The number of samples, and the loudest feature. What is too long is refused before the network runs."""
        size, hop = self._extractor.nb_max_frames, self._extractor.hop_length
        peak = -math.inf
        for seek in count(0, size):
            first = max(seek - MARGIN_FRAMES, 0) * hop
            length = first + len(reader.read(first, (seek + size + MARGIN_FRAMES) * hop))
            if length > size * hop and length // hop > seek:
                peak = max(peak, float(self._long(reader, seek, -math.inf).max()))
            if length <= (seek + size) * hop:
                break
            yield None
        return length, peak

    def _short(self, reader: AudioReader, seek: int) -> Any:
        """A recording that fits one window is filled up with silence."""
        return self._features(reader.read(0, self._extractor.n_samples), "max_length")[:, seek:]

    def _long(self, reader: AudioReader, seek: int, peak: float) -> Any:
        """The frames from `seek` on, as they are in a spectrogram of the whole recording."""
        size, hop = self._extractor.nb_max_frames, self._extractor.hop_length
        first = max(seek - MARGIN_FRAMES, 0)
        samples = reader.read(first * hop, (seek + size + MARGIN_FRAMES) * hop)
        return self._features(samples, "longest")[:, seek - first :][:, :size].clamp(min=peak - FEATURE_RANGE)

    def _features(self, samples: Any, padding: str) -> Any:
        options = {"sampling_rate": self._extractor.sampling_rate, "padding": padding, "truncation": False}
        return self._extractor(samples, return_tensors="pt", **options).input_features[0]

    def _split(self, tokens: list[int], frames: int) -> tuple[list[tuple[int, int, list[int]]], int]:
        """A window's segments, with their first and last frame, and how many frames they use up."""
        zero = self.settings.no_timestamps_token_id + 1
        marks = [(token - zero) * FRAMES_PER_TIMESTAMP for token in tokens]

        def words(start: int, end: int) -> list[int]:
            return [token for token in tokens[start:end] if token < self.end]

        # Two timestamps in a row end one segment and start the next.
        cuts = [at for at in range(1, len(marks)) if marks[at - 1] >= 0 and marks[at] >= 0]
        if not cuts:
            last = next((mark for mark in reversed(marks) if mark >= 0), 0)
            return [(0, last or frames, words(0, len(tokens)))], frames
        # Unless one timestamp ends the window, its last segment was cut off, and the next window hears it again.
        is_whole = marks[-1] >= 0 > marks[-2]
        bounds = [0, *cuts, len(tokens)] if is_whole else [0, *cuts]
        spans = [(max(marks[start], 0), marks[end - 1], words(start, end)) for start, end in pairwise(bounds)]
        return spans, frames if is_whole else min(spans[-1][1] or frames, frames)
