"""Text generation, by a decoder or an encoder-decoder. Requests join and leave a running batch at any token."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import transformers

import triton_python_backend_utils as pb_utils
from answer_text import AnswerText
from checkpoint import Checkpoint
from job_loop import JobLoop, Steps, limit_in
from rows import BadInput, text_in
from token_batch import Network, Sequence
from token_sampling import Sampler, read_settings
from token_scheduler import TokenScheduler

START_TOKENS = 1024
# A prompt with more than this for each token of the context is refused before it is tokenized.
MAX_CHARACTERS_PER_TOKEN = 32


class Answer(Sequence):
    """If the client `streams`, `sender` gets each piece but the last."""

    def __init__(
        self,
        tokens: list[int],
        source: list[int],
        sampler: Sampler,
        text: AnswerText,
        sender: pb_utils.InferenceResponseSender,
        streams: bool,
    ) -> None:
        super().__init__(tokens, torch.tensor(source), len(source))
        self._sampler = sampler
        self._text = text
        self._sender = sender
        self._streams = streams
        self._prompt_count = len(source or tokens)
        self._last = len(tokens) + sampler.max_tokens
        self._sent = len(tokens)
        self._unsent = ""
        self._reason = ""

    def take(self, logits: Any) -> None:
        token = self._sampler.choose(self.tokens, logits)
        self.tokens.append(token)
        has_ended, is_full = token in self._sampler.ends, len(self.tokens) >= self._last
        self._unsent += self._text.add([] if has_ended else [token], has_ended or is_full)
        self._reason = "stop" if has_ended or self._text.has_stopped else "length" if is_full else ""
        self.done = self._reason != ""
        if self._streams and self._unsent and not self.done:
            self._sender.send(self._response())

    def steps(self) -> Steps:
        try:
            yield self
        except GeneratorExit:
            # So that a key pays for a request that it cancels.
            if self._sender.is_cancelled() and len(self.tokens) > self._sent:
                self._sender.send(self._response())
            raise
        return self._response()

    def _response(self) -> pb_utils.InferenceResponse:
        counts = {"num_input_tokens": self._prompt_count, "num_output_tokens": len(self.tokens) - self._sent}
        strings = {"text_output": self._unsent, **({"finish_reason": self._reason} if self.done else {})}
        self._sent, self._unsent = len(self.tokens), ""
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor(name, np.array([text], object)) for name, text in strings.items()]
            + [pb_utils.Tensor(name, np.array([count], np.int32)) for name, count in counts.items()]
        )


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        checkpoint = Checkpoint(args)
        self.context_length = limit_in(checkpoint, "context_length")
        slots, cache_tokens = limit_in(checkpoint, "slots"), limit_in(checkpoint, "cache_tokens")
        self.has_encoder = checkpoint.load(transformers.AutoConfig).is_encoder_decoder
        model = checkpoint.load_model(
            transformers.AutoModelForSeq2SeqLM if self.has_encoder else transformers.AutoModelForCausalLM
        )
        self.defaults = model.generation_config
        if (self.defaults.num_beams or 1) > 1:
            pb_utils.Logger.log_warn(
                f"model '{args['model_name']}' asks for a search with {self.defaults.num_beams} beams, but "
                "Despina follows one, so its answers may differ from those of transformers"
            )
        self.vocabulary = model.config.get_text_config(decoder=True).vocab_size
        self.tokenizer = checkpoint.load(transformers.AutoTokenizer)
        # What it puts around every text.
        self.added = self.tokenizer.encode("")
        scheduler = TokenScheduler(Network(model), slots, cache_tokens, START_TOKENS)
        self.jobs = JobLoop(scheduler.step, limit_in(checkpoint, "max_requests"))

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            self.jobs.submit(request, self._prepare)

    def finalize(self) -> None:
        self.jobs.close()

    def _prepare(self, request: pb_utils.InferenceRequest) -> Steps:
        row = {tensor.name(): tensor.as_numpy().flat[0] for tensor in request.inputs()}
        settings = read_settings(text_in(row, "sampling_parameters"), request.parameters())
        prompt = self._tokenize(text_in(row, "text_input") or "")
        if self.has_encoder:
            start = self.defaults.decoder_start_token_id
            tokens, source = [self.defaults.bos_token_id if start is None else start], prompt
        else:
            tokens, source = prompt, []
        room = self.context_length - len(tokens)
        sampler = Sampler(settings, self.defaults, len(tokens), room, self.vocabulary)
        text = AnswerText(self.tokenizer, tokens, settings["stop"])
        sender = request.get_response_sender()
        return Answer(tokens, source, sampler, text, sender, bool(row.get("stream"))).steps()

    def _tokenize(self, text: str) -> list[int]:
        if len(text) > self.context_length * MAX_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"{len(text)} characters")
        ids: list[int] = self.tokenizer.encode(text, verbose=False)
        # A chat template has already written the tokens that the tokenizer adds.
        first, last = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        if self.added[:1] == [first] and ids[:2] == [first, first]:
            del ids[0]
        if self.added[-1:] == [last] and ids[-2:] == [last, last]:
            del ids[-1]
        if not ids and first is None:
            raise BadInput("the prompt is empty, and this model has no token to start from. Send some text.")
        # A decoder needs room for one token of the answer.
        if len(ids) + (not self.has_encoder) > self.context_length:
            raise self._too_long(f"{len(ids)} tokens")
        if max(ids, default=0) >= self.vocabulary and not self.has_encoder:
            token = self.tokenizer.convert_ids_to_tokens(max(ids))
            raise BadInput(f"the prompt holds {token}, a token that the model's weights lack. Leave it out.")
        return ids or [first]

    def _too_long(self, size: str) -> BadInput:
        # Clients match on OpenAI's words.
        return BadInput(
            f"This model's maximum context length is {self.context_length} tokens. However, the prompt has "
            f"{size}, which leaves no room for an answer. Shorten it."
        )
