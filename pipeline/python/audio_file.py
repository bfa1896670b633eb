"""Decodes a sound file from memory, a piece at a time, so that a long one is never held as samples."""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from rows import BadInput

Samples = NDArray[np.float32]

FORMATS = "Send WAV, FLAC, MP3, Ogg, WebM or M4A."
CODECS = (
    "aac,alac,flac,mp2,mp2float,mp3,mp3float,opus,libopus,vorbis,libvorbis,adpcm_ima_wav,adpcm_ms,gsm_ms,"
    "pcm_alaw,pcm_mulaw,pcm_u8,pcm_s8,pcm_s16le,pcm_s16be,pcm_s24le,pcm_s24be,pcm_s32le,pcm_s32be,"
    "pcm_f32le,pcm_f32be,pcm_f64le,pcm_f64be"
)
# A playlist would have FFmpeg open files and URLs, and looking into a video would have it decode pictures.
OPTIONS = {
    "format_whitelist": "wav,flac,mp3,ogg,matroska,mov,aac",
    "protocol_whitelist": "none",
    "codec_whitelist": CODECS,
}
# Resampling from beyond these takes memory out of all proportion to the file.
MIN_RATE, MAX_RATE = 1_000, 768_000
# Floating-point files may have the scale of 16-bit ones, but a larger value would overflow in the features.
MAX_AMPLITUDE = 32_768.0


class AudioReader:
    """Gives mono samples at `rate`, going only forward."""

    def __init__(self, file: bytes, rate: int, max_secs: int) -> None:
        self._pieces = _resampled(_frames(file, max_secs), rate)
        self._held: Samples = np.zeros(0, np.float32)
        self._start = 0

    def read(self, start: int, end: int) -> Samples:
        """Fewer where the file ends. `start` lies within, or at the end of, the range that was last read."""
        pieces = [self._held[start - self._start :]]
        count = len(pieces[0])
        while count < end - start and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            count += len(piece)
        self._held, self._start = np.concatenate(pieces), start
        return self._held[: end - start]


def _frames(file: bytes, max_secs: int) -> Iterator[Any]:
    too_long = BadInput(
        f"the audio is longer than the limit of {max_secs} seconds. Send it in parts, or raise the "
        "model's parameter 'max_duration_secs'."
    )
    try:
        container = av.open(io.BytesIO(file), container_options=OPTIONS)
    except (av.FFmpegError, OSError, ValueError):
        raise BadInput(f"input 'audio' is not a sound file that can be read. {FORMATS}") from None
    with container:
        if not container.streams.audio:
            raise BadInput(f"input 'audio' has no sound track. {FORMATS}")
        stream = container.streams.audio[0]
        if stream.codec_context is None or stream.codec_context.name not in CODECS.split(","):
            raise BadInput(f"the codec of input 'audio' is not supported. {FORMATS}")
        if (container.duration or 0) > max_secs * av.time_base:
            raise too_long
        secs = 0.0
        for frame in _decoded(container, stream):
            if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
                raise BadInput(
                    f"the audio has {frame.sample_rate} samples a second. Send {MIN_RATE} to {MAX_RATE}."
                )
            # A header may lack the duration, or be wrong about it.
            secs += frame.samples / frame.sample_rate
            if round(secs, 3) > max_secs:
                raise too_long
            yield frame
        if secs == 0:
            raise BadInput("input 'audio' holds no sound: it is empty or damaged. Check the recording.")


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """As a player does, it skips a damaged packet, and ends where the file was cut off."""
    try:
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except av.FFmpegError:
                continue
    except (av.FFmpegError, OSError):
        return


def _resampled(frames: Iterator[Any], rate: int) -> Iterator[Samples]:
    # Files that were joined can change their form midway.
    for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler(format="flt", rate=rate)
        try:
            for frame in run:
                frame.pts = None
                yield from map(_mono, resampler.resample(frame))
            yield from map(_mono, resampler.resample(None))
        except av.ArgumentError:
            raise BadInput("the audio's channels cannot be mixed. Send it in mono or stereo.") from None


def _mono(frame: Any) -> Samples:
    channels = np.nan_to_num(frame.to_ndarray()).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)
    samples: Samples = channels.reshape(frame.samples, -1).mean(axis=1)
    return samples
