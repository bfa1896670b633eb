"""Sequences of tokens that share forward passes and one cache, which they join and leave between steps."""

from __future__ import annotations

import inspect
import time
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import cache_utils

from job_loop import Work

# Of a prompt, in one step. The other sequences get a token between two steps.
CHUNK_TOKENS = 256
KEY_VALUE_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class Sequence(Work):
    """`source` is what an encoder reads: token ids, or features of sound."""

    def __init__(self, tokens: list[int], source: Any = None, source_length: int = 0) -> None:
        self.tokens = tokens
        self.source = source
        self.source_length = source_length
        self.encoded: Any = None
        self.waiting_since = time.monotonic()
        self.has_run = False
        self.tokens_at_start = len(tokens)

    @property
    def size(self) -> int:
        return len(self.tokens) + self.source_length

    def take(self, logits: Any) -> None:
        """Adds a token or sets `done`. The logits have the shape [1, vocabulary], and may be changed."""
        raise NotImplementedError


class Network:
    """How a model of transformers is called, and what its sequences can share."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.has_encoder = bool(model.config.is_encoder_decoder)
        self.arguments = inspect.signature(model.forward).parameters
        names = ("cache", "cache_params", "past_key_values")
        self.cache_name = next((name for name in names if name in self.arguments), names[-1])
        layers = cache_utils.DynamicCache(config=model.config).layers
        # The state of a recurrent layer cannot be padded or joined.
        self.has_plain_cache = (
            self.cache_name in self.arguments
            and not getattr(model, "_is_stateful", False)
            and all(type(layer) in KEY_VALUE_LAYERS for layer in layers)
        )
        self._prefix = "decoder_" if self.has_encoder else ""
        self._positions: Any = None
        # Whether a sequence's positions stay right with padding before it.
        self.can_pad = self.has_plain_cache and (
            f"{self._prefix}position_ids" in self.arguments
            or hasattr(model.config, "relative_attention_num_buckets")
            or self._hook_positions()
        )

    def new_cache(self) -> Any:
        """Made without the configuration, it keeps every position, and the masks apply any sliding window."""
        if not self.has_plain_cache:
            return None
        own = cache_utils.DynamicCache()
        return cache_utils.EncoderDecoderCache(own, cache_utils.DynamicCache()) if self.has_encoder else own

    def encode(self, sequences: list[Sequence]) -> None:
        sources = [each.source.to(self.model.device) for each in sequences]
        if sources[0].is_floating_point():
            inputs = {"input_features": torch.stack(sources).to(self.model.dtype)}
        else:
            ids = pad_sequence(sources, batch_first=True)
            inputs = {"input_ids": ids, "attention_mask": _mask(sources)}
        states = self.model.get_encoder()(**inputs).last_hidden_state
        for each, state in zip(sequences, states, strict=True):
            each.encoded = state[: each.source_length].clone()

    def forward(self, ids: Any, mask: Any, cache: Any, encoded: Any, source_mask: Any) -> tuple[Any, Any]:
        """The logits after each row's last token, and the cache."""
        self._positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs = {f"{self._prefix}input_ids": ids, self.cache_name: cache, "use_cache": True}
        optional = {f"{self._prefix}position_ids": self._positions, "logits_to_keep": 1}
        inputs.update({name: value for name, value in optional.items() if name in self.arguments})
        if self.can_pad:
            inputs[f"{self._prefix}attention_mask"] = mask
        if self.has_encoder:
            inputs.update(encoder_outputs=(encoded,), attention_mask=source_mask)
        output = self.model(**inputs)
        if output.get(self.cache_name) is None:
            raise NotImplementedError(f"{type(self.model).__name__} keeps no cache that Despina can use")
        return output.logits[:, -1].float().cpu(), output[self.cache_name]

    def _hook_positions(self) -> bool:
        """BART and its kin give all rows the same position. These hooks give each its own."""
        table = getattr(self.model.get_decoder(), "embed_positions", None) if self.has_encoder else None
        if table is None or "position_ids" not in inspect.signature(table.forward).parameters:
            return False

        def before(_: Any, args: Any, options: dict[str, Any]) -> Any:
            return args, {**options, "position_ids": self._positions.flatten()}

        table.register_forward_pre_hook(before, with_kwargs=True)
        table.register_forward_hook(lambda _, __, output: output.reshape(*self._positions.shape, -1))
        return True


class Batch:
    """Rows are padded on the left, so that all have their next token in the same column."""

    def __init__(self, network: Network, sequences: list[Sequence]) -> None:
        self.sequences = sequences
        self._network = network
        self._cache = network.new_cache()
        rows = [torch.tensor(each.tokens, device=network.model.device) for each in sequences]
        # The tokens that the cache lacks. The mask covers these too.
        self._unread = pad_sequence(rows, batch_first=True, padding_side="left")
        self._mask = _mask(rows).flip(1)
        self._encoded = self._source_mask = None
        self.has_read_prompts = False
        if network.has_encoder:
            if fresh := [each for each in sequences if each.encoded is None]:
                network.encode(fresh)
            states = [each.encoded for each in sequences]
            self._encoded, self._source_mask = pad_sequence(states, batch_first=True), _mask(states)

    def step(self) -> None:
        count = CHUNK_TOKENS if self._network.has_plain_cache else self._unread.shape[1]
        ids, self._unread = self._unread[:, :count], self._unread[:, count:]
        mask = self._mask[:, : self._mask.shape[1] - self._unread.shape[1]]
        logits, self._cache = self._network.forward(ids, mask, self._cache, self._encoded, self._source_mask)
        if self._unread.shape[1] > 0:
            return
        self.has_read_prompts = True
        for row, each in enumerate(self.sequences):
            try:
                each.take(logits[row : row + 1])
            except Exception as error:
                each.error = error
        self._unread = ids.new_tensor([each.tokens[-1:] for each in self.sequences])
        self._mask = pad(self._mask, (0, 1), value=1)

    def keep(self, rows: list[int]) -> None:
        """Drops the other rows, and the columns that only they used."""
        self.sequences = [self.sequences[row] for row in rows]
        self._unread, self._mask = self._unread[rows], self._mask[rows]
        first = int(self._mask.any(0).int().argmax())
        self._mask = self._mask[:, first:]
        own, cross = self._layers()
        for layer in own:
            layer.keys, layer.values = layer.keys[rows, :, first:], layer.values[rows, :, first:]
        if self._source_mask is None or self._encoded is None:
            return
        end = max(each.source_length for each in self.sequences)
        self._encoded, self._source_mask = self._encoded[rows, :end], self._source_mask[rows, :end]
        for layer in cross:
            layer.keys, layer.values = layer.keys[rows, :, :end], layer.values[rows, :, :end]

    def absorb(self, other: Batch) -> None:
        """Both must have read their prompts."""
        self.sequences = self.sequences + other.sequences
        self._unread = torch.cat([self._unread, other._unread])
        self._mask = _join(self._mask, other._mask, axis=1, left=True)
        for left, mine, theirs in zip((True, False), self._layers(), other._layers(), strict=True):
            for layer, added in zip(mine, theirs, strict=True):
                layer.keys = _join(layer.keys, added.keys, axis=2, left=left)
                layer.values = _join(layer.values, added.values, axis=2, left=left)
        if self._network.has_encoder:
            self._encoded = _join(self._encoded, other._encoded, axis=1, left=False)
            self._source_mask = _join(self._source_mask, other._source_mask, axis=1, left=False)

    def _layers(self) -> tuple[list[Any], list[Any]]:
        """Those of self-attention, and those that attend to the source."""
        if self._network.has_encoder:
            return self._cache.self_attention_cache.layers, self._cache.cross_attention_cache.layers
        return self._cache.layers, []


def _mask(rows: list[Any]) -> Any:
    return pad_sequence([row.new_ones(len(row), dtype=torch.long) for row in rows], batch_first=True)


def _join(first: Any, second: Any, axis: int, left: bool) -> Any:
    """The rows of both, padded with zeros along `axis`."""
    width = max(first.shape[axis], second.shape[axis])

    def widen(tensor: Any) -> Any:
        lack = width - tensor.shape[axis]
        later_axes = (0, 0) * (tensor.dim() - 1 - axis)
        return pad(tensor, later_axes + ((lack, 0) if left else (0, lack))) if lack else tensor

    return torch.cat([widen(first), widen(second)])
