"""Streams text from SmolLM2, one request at a time. The server applies the chat template and stop sequences."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from llama import Array, Cache, Llama, softmax
from tokenizers import Tokenizer  # type: ignore[import-not-found, unused-ignore]

import triton_python_backend_utils as pb_utils

# Attention needs memory for the square of this.
MAX_CONTEXT_TOKENS = 2048
DEFAULTS = {"max_tokens": 64, "temperature": 1, "top_p": 1, "seed": None, "stop": None}
# These are implemented only at the value that changes nothing.
FIXED = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "min_p": 0}


def refusal(message: str) -> pb_utils.InferenceResponse:
    return pb_utils.InferenceResponse(error=pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG))


def choose(logits: Array, temperature: float, top_p: float, random: np.random.Generator) -> int:
    if temperature == 0:
        return int(logits.argmax())
    order = np.argsort(-logits)
    chances = softmax(logits[order].astype(np.float64) / temperature)
    chances = chances[: np.searchsorted(chances.cumsum(), top_p) + 1]
    return int(order[random.choice(len(chances), p=chances / chances.sum())])


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        folder = Path(__file__).parent
        if not (folder / "model.safetensors").exists():
            raise FileNotFoundError(f"{folder} has no weights. Download them as docs/openai.md says.")
        self.llama = Llama(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            given = {tensor.name(): tensor.as_numpy()[0].decode() for tensor in request.inputs()}
            settings = DEFAULTS | json.loads(given.get("sampling_parameters", "{}"))
            sender = request.get_response_sender()
            for response in self.generate(given["text_input"], settings):
                sender.send(response)
                if sender.is_cancelled():
                    break
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def generate(self, prompt: str, settings: dict[str, Any]) -> Iterator[pb_utils.InferenceResponse]:
        if unknown := [key for key in settings.keys() - DEFAULTS if settings[key] != FIXED.get(key)]:
            yield refusal(f"this model does not support {', '.join(unknown)}")
            return
        # A chat template has added the special tokens already.
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False).ids
        prompt_tokens = len(tokens)
        if not 0 < prompt_tokens < MAX_CONTEXT_TOKENS:
            yield refusal(f"the prompt has {prompt_tokens} tokens, but needs 1 to {MAX_CONTEXT_TOKENS - 1}")
            return
        random = np.random.default_rng(settings["seed"] and settings["seed"] % 2**64)
        decoder = self.tokenizer.decode_stream(skip_special_tokens=True)
        cache: Cache = {}
        for left in reversed(range(min(settings["max_tokens"], MAX_CONTEXT_TOKENS - prompt_tokens))):
            token = choose(
                self.llama.next_logits(tokens, cache), settings["temperature"], settings["top_p"], random
            )
            reason = "stop" if token == self.llama.config["eos_token_id"] else "" if left else "length"
            outputs = {
                "text_output": np.array([decoder.step(token) or ""], object),
                "num_input_tokens": np.array([prompt_tokens], np.int32),
                "num_output_tokens": np.array([1], np.int32),
                "finish_reason": np.array([reason], object),
            }
            yield pb_utils.InferenceResponse([pb_utils.Tensor(*output) for output in outputs.items()])
            if reason:
                return
            tokens = [token]
