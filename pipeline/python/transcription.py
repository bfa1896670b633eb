"""Speech to text. Recordings take turns, a window at a time, and share forward passes."""

from __future__ import annotations

import json

import numpy as np

import triton_python_backend_utils as pb_utils
from audio_file import AudioReader
from checkpoint import Checkpoint
from job_loop import JobLoop, Steps, limit_in
from rows import BadInput, Row, rows_of, text_in
from speech_ctc import Ctc
from speech_whisper import Whisper
from transcript import Recording, Transcript
from uploads import file_in

# Below this, dividing by a temperature would overflow.
MIN_TEMPERATURE = 1e-5


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        checkpoint = Checkpoint(args)
        self.max_secs = limit_in(checkpoint, "max_duration_secs")
        slots = limit_in(checkpoint, "slots")
        is_ctc = checkpoint.parameters.get("kind") == "ctc"
        self.model = Ctc(checkpoint, slots) if is_ctc else Whisper(checkpoint, slots)
        self.jobs = JobLoop(self.model.step, limit_in(checkpoint, "max_requests"))

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            self.jobs.submit(request, self._prepare)

    def finalize(self) -> None:
        self.jobs.close()

    def _prepare(self, request: pb_utils.InferenceRequest) -> Steps:
        return self._transcribe([self._recording(row) for row in rows_of(request)])

    def _recording(self, row: Row) -> Recording:
        file = file_in(row, "audio")
        task = text_in(row, "task") or ""
        if task not in ("", "transcribe", "translate"):
            raise BadInput(f"input 'task' is '{task[:40]}', but must be 'transcribe' or 'translate'")
        temperature = float(row.get("temperature", 0))
        if not 0 <= temperature <= 2:
            raise BadInput(f"input 'temperature' is {temperature:g}, but must be from 0 to 2")
        return Recording(
            open=lambda rate: AudioReader(file, rate, self.max_secs),
            language=text_in(row, "language") or "",
            prompt=text_in(row, "prompt") or "",
            task=task,
            temperature=temperature if temperature >= MIN_TEMPERATURE else 0,
            timestamps=bool(row.get("timestamps", False)),
        )

    def _transcribe(self, recordings: list[Recording]) -> Steps:
        done: list[Transcript] = []
        for recording in recordings:
            done.append((yield from self.model.transcribe(recording)))
        strings = {
            "text": [each.text for each in done],
            "detected_language": [each.language for each in done],
            "segments": [json.dumps(each.segments, ensure_ascii=False) for each in done],
        }
        return pb_utils.InferenceResponse(
            [
                *(pb_utils.Tensor(name, np.array(rows, object)[:, None]) for name, rows in strings.items()),
                pb_utils.Tensor("duration", np.array([[each.secs] for each in done], np.float32)),
            ]
        )
