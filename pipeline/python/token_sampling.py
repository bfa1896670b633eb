"""A request's settings, over the defaults of the model's generation_config.json, and the choice of each token."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import torch
import transformers

from rows import BadInput

INT32_MAX = 2**31 - 1
# By name: its type, and its least and greatest value.
NUMBERS: dict[str, tuple[type, float, float]] = {
    "max_tokens": (int, 1, INT32_MAX),
    "temperature": (float, 0, 2),
    "top_p": (float, 0, 1),
    "top_k": (int, -1, INT32_MAX),
    "min_p": (float, 0, 1),
    "seed": (int, -(2**63), 2**64 - 1),
    "frequency_penalty": (float, -2, 2),
    "presence_penalty": (float, -2, 2),
    "repetition_penalty": (float, 0.01, 100),
}
NAMES = (*NUMBERS, "stop", "logit_bias", "ignore_eos")
MAX_STOPS, MAX_STOP_LENGTH = 16, 256
DEFAULT_MAX_TOKENS = 1024
# Below this, dividing by a temperature would overflow.
MIN_TEMPERATURE = 1e-5


def read_settings(sampling_parameters: str | None, request_parameters: str) -> dict[str, Any]:
    """Triton's clients give them in either place."""
    try:
        given = json.loads(sampling_parameters or "{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise BadInput("input 'sampling_parameters' must be a JSON object")
    if unknown := [name for name in given if name not in NAMES]:
        raise BadInput(f"this model has no setting '{unknown[0][:40]}'. It has {', '.join(NAMES)}.")
    merged = {**json.loads(request_parameters or "{}"), **given}
    settings = {name: merged[name] for name in NAMES if merged.get(name) is not None}
    for name, (kind, least, most) in NUMBERS.items():
        if name in settings and not (type(settings[name]) in (int, kind) and least <= settings[name] <= most):
            raise BadInput(f"'{name}' must be a {'whole ' * (kind is int)}number from {least} to {most}")
    stops = settings.get("stop", [])
    settings["stop"] = stops = stops if isinstance(stops, list) else [stops]
    if len(stops) > MAX_STOPS or not all(isinstance(s, str) and 0 < len(s) <= MAX_STOP_LENGTH for s in stops):
        raise BadInput(f"'stop' takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_LENGTH} characters")
    if not isinstance(settings.get("ignore_eos", False), bool):
        raise BadInput("'ignore_eos' must be true or false")
    return settings


class Sampler:
    """Each answer has its own random numbers, so a seed holds whatever else is in the batch."""

    def __init__(
        self, settings: dict[str, Any], defaults: Any, start: int, room: int, vocabulary: int
    ) -> None:
        """The answer follows `start` tokens, and the context has `room` for more."""

        def setting(name: str) -> Any:
            return settings.get(name, getattr(defaults, name, None))

        self.max_tokens: int = min(
            settings.get("max_tokens", defaults.max_new_tokens or DEFAULT_MAX_TOKENS), room
        )
        ends = defaults.eos_token_id
        ends = [] if ends is None else ends if isinstance(ends, list) else [ends]
        self.ends: list[int] = [] if settings.get("ignore_eos") else ends
        self._start = start
        self._bias = _bias(settings.get("logit_bias", {}), vocabulary)
        self._frequency = settings.get("frequency_penalty", 0)
        self._presence = settings.get("presence_penalty", 0)
        self._rules = _rules_of(defaults, start, ends)
        if (penalty := setting("repetition_penalty")) not in (None, 1):
            self._rules.insert(0, transformers.RepetitionPenaltyLogitsProcessor(float(penalty)))
        usual = (1 if defaults.temperature is None else defaults.temperature) if defaults.do_sample else 0
        temperature = settings.get("temperature", usual)
        self._random = None
        if temperature < MIN_TEMPERATURE:
            return
        self._random = torch.Generator()
        if "seed" in settings:
            self._random.manual_seed(settings["seed"])
        else:
            self._random.seed()
        self._rules.append(transformers.TemperatureLogitsWarper(float(temperature)))
        if (setting("top_k") or 0) > 0:
            self._rules.append(transformers.TopKLogitsWarper(setting("top_k")))
        if setting("top_p") not in (None, 1):
            self._rules.append(transformers.TopPLogitsWarper(setting("top_p")))
        if setting("min_p"):
            self._rules.append(transformers.MinPLogitsWarper(setting("min_p")))

    def choose(self, tokens: list[int], logits: Any) -> int:
        if self._bias:
            logits[0, list(self._bias)] += torch.tensor(list(self._bias.values()))
        if (self._frequency or self._presence) and (counts := Counter(tokens[self._start :])):
            logits[0, list(counts)] -= torch.tensor(list(counts.values())) * self._frequency + self._presence
        if self._rules:
            ids = torch.tensor([tokens])
            for rule in self._rules:
                logits = rule(ids, logits)
        if self._random is None:
            return int(logits.argmax())
        return int(logits.softmax(-1).multinomial(1, generator=self._random))


def _rules_of(defaults: Any, start: int, ends: list[int]) -> list[Any]:
    """What the model's makers ask for, and no request can set."""
    rules = []
    if defaults.no_repeat_ngram_size:
        rules.append(transformers.NoRepeatNGramLogitsProcessor(defaults.no_repeat_ngram_size))
    if defaults.bad_words_ids:
        rules.append(transformers.NoBadWordsLogitsProcessor(defaults.bad_words_ids, ends))
    least = start + defaults.min_new_tokens if defaults.min_new_tokens else defaults.min_length
    if least and ends:
        rules.append(transformers.MinLengthLogitsProcessor(least, ends))
    if defaults.forced_bos_token_id is not None:
        rules.append(transformers.ForcedBOSTokenLogitsProcessor(defaults.forced_bos_token_id))
    if defaults.suppress_tokens:
        rules.append(transformers.SuppressTokensLogitsProcessor(defaults.suppress_tokens))
    return rules


def _bias(given: Any, vocabulary: int) -> dict[int, float]:
    def is_valid(token: str, bias: Any) -> bool:
        is_token = token.isdecimal() and len(token) < 10 and int(token) < vocabulary
        return is_token and type(bias) in (int, float) and -100 <= bias <= 100

    if not isinstance(given, dict) or not all(is_valid(*each) for each in given.items()):
        raise BadInput(f"'logit_bias' must map token ids below {vocabulary} to numbers from -100 to 100")
    return {int(token): float(bias) for token, bias in given.items()}
