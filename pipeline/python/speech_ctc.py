"""Models such as wav2vec 2.0, which give a letter for each frame. Long recordings go in overlapping clips."""

from __future__ import annotations

from collections.abc import Generator
from itertools import count
from typing import Any

import numpy as np
import torch
import transformers

from audio_file import Samples
from checkpoint import Checkpoint
from job_loop import Work
from rows import BadInput
from transcript import Recording, Segment, Transcript, segment

CLIP_SECS = 30
# At each inner edge of a clip, this much is heard only as context.
CONTEXT_SECS = 5
# The convolutions need some samples to work on.
MIN_SECS = 0.1
# A pause between words ends a segment if it is this long, or if the segment is.
PAUSE_SECS, SEGMENT_SECS = 0.4, 10
# In these, a mask keeps padding from changing the answer. Others share a pass only with clips of their length.
MASKING_MODELS = ("wav2vec2", "hubert", "wavlm")


class Clip(Work):
    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.ids: list[int] = []


class Ctc:
    def __init__(self, checkpoint: Checkpoint, slots: int) -> None:
        config = checkpoint.load(transformers.AutoConfig)
        # Masking serves only training, and many checkpoints lack its weights.
        config.mask_time_prob = config.mask_feature_prob = 0.0
        self._model = checkpoint.load_model(transformers.AutoModelForCTC, config=config)
        self._extractor = checkpoint.load(transformers.AutoFeatureExtractor)
        self._tokenizer = checkpoint.load(transformers.AutoTokenizer)
        self._rate: int = self._extractor.sampling_rate
        self._slots = slots
        self._can_pad = config.model_type in MASKING_MODELS and not any(
            getattr(config, name, False) for name in ("add_adapter", "conv_pos_batch_norm")
        )
        self._lengths: list[int] = []
        if self._can_pad and config.feat_extract_norm == "group":
            first = self._model.base_model.feature_extractor.conv_layers[0]
            first.layer_norm.register_forward_hook(self._normalize_unpadded)

    def transcribe(self, recording: Recording) -> Generator[Work | None, None, Transcript]:
        if recording.task == "translate":
            raise BadInput("this model cannot translate. Use a multilingual Whisper model.")
        size, context = CLIP_SECS * self._rate, CONTEXT_SECS * self._rate
        # What is too long is refused before the network runs.
        reader, length = recording.open(self._rate), 0
        while (read := len(reader.read(length, length + size))) == size:
            length += read
            yield None
        length += read
        reader = recording.open(self._rate)
        ids: list[int] = []
        for start in count(0, size - 2 * context):
            samples = reader.read(start, start + size)
            clip = Clip(np.pad(samples, (0, max(int(MIN_SECS * self._rate) - len(samples), 0))))
            yield clip
            edge = round(context * len(clip.ids) / len(clip.samples))
            is_last = start + size >= length
            ids += clip.ids[edge if start else 0 : None if is_last else -edge]
            if is_last:
                break
        secs = length / self._rate
        return Transcript(self._tokenizer.decode(ids).strip(), "", secs, self._segments(ids, secs))

    def step(self, wanted: list[Clip]) -> None:
        """Runs the oldest clip, with others of about its length."""
        if not wanted:
            return
        length = len(wanted[0].samples)
        slack = length // 4 if self._can_pad else 0
        clips = [clip for clip in wanted if abs(len(clip.samples) - length) <= slack][: self._slots]
        try:
            self._run(clips)
        except Exception as error:
            for clip in clips:
                clip.error = error

    def _run(self, clips: list[Clip]) -> None:
        self._lengths = [len(clip.samples) for clip in clips]
        options = {"padding": True, "return_attention_mask": True} if self._can_pad else {}
        inputs = self._extractor(
            [clip.samples for clip in clips], sampling_rate=self._rate, return_tensors="pt", **options
        )
        rows = self._model(**inputs.to(self._model.device, self._model.dtype)).logits.argmax(-1).tolist()
        for clip, ids in zip(clips, rows, strict=True):
            frames = (
                self._model._get_feat_extract_output_lengths(len(clip.samples)) if self._can_pad else None
            )
            clip.ids, clip.done = ids[:frames], True

    def _normalize_unpadded(self, norm: Any, inputs: Any, output: Any) -> None:
        """This layer averages over time and takes no mask, so padding would change a clip's answer."""
        config = self._model.config
        for row, length in enumerate(self._lengths):
            frames = (length - config.conv_kernel[0]) // config.conv_stride[0] + 1
            if frames < output.shape[2]:
                own = inputs[0][row : row + 1, :, :frames]
                output[row, :, :frames] = torch.group_norm(
                    own, norm.num_groups, norm.weight, norm.bias, norm.eps
                )[0]

    def _segments(self, ids: list[int], secs: float) -> list[Segment]:
        frame_secs = secs / len(ids)
        blank, space = self._tokenizer.pad_token_id, getattr(self._tokenizer, "word_delimiter_token_id", None)
        spans: list[list[int]] = []
        ends_word = True
        for at, token in enumerate(ids):
            if token in (blank, space):
                ends_word |= token == space
                continue
            is_due = not spans or (
                (at - spans[-1][1]) * frame_secs >= PAUSE_SECS
                or (space is not None and (at - spans[-1][0]) * frame_secs >= SEGMENT_SECS)
            )
            if is_due and ends_word:
                spans.append([at, at])
            spans[-1][1], ends_word = at + 1, space is None
        return [
            segment(start * frame_secs, end * frame_secs, self._tokenizer.decode(ids[start:end]), secs)
            for start, end in spans
        ]
