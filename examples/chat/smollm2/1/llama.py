"""A Llama decoder in NumPy, so that the example needs no framework."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# By layer: the keys and values of the tokens so far.
Cache = dict[int, tuple[Array, Array]]


def read_weights(path: Path) -> dict[str, Array]:
    """A safetensors file of bfloat16, which is the upper half of a float32."""
    raw = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(bytes(raw[:8]), "little")
    weights = {}
    for name, entry in json.loads(bytes(raw[8:start])).items():
        if name != "__metadata__":
            first, end = (start + offset for offset in entry["data_offsets"])
            bits = np.asarray(raw[first:end]).view("<u2").astype(np.uint32) << 16
            weights[name.removeprefix("model.")] = bits.view(np.float32).reshape(entry["shape"])
    return weights


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


class Llama:
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = read_weights(folder / "model.safetensors")
        self.head_size = self.config["hidden_size"] // self.config["num_attention_heads"]

    def next_logits(self, tokens: list[int], cache: Cache) -> Array:
        """Reads the tokens that follow those in the cache, and scores every token that could come next."""
        x = self.weights["embed_tokens.weight"][tokens]
        for layer in range(self.config["num_hidden_layers"]):
            name = f"layers.{layer}"
            x = x + self.attend(self.norm(x, f"{name}.input_layernorm"), layer, cache)
            normed = self.norm(x, f"{name}.post_attention_layernorm")
            gate, up = (self.project(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
            x = x + self.project(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{name}.mlp.down_proj")
        return self.project(self.norm(x[-1], "norm"), "embed_tokens")

    def attend(self, x: Array, layer: int, cache: Cache) -> Array:
        name = f"layers.{layer}.self_attn"
        # Each is [groups of heads, heads that share their keys, tokens, head size].
        shape = (len(x), self.config["num_key_value_heads"], -1, self.head_size)
        queries, keys, values = (
            self.project(x, f"{name}.{part}_proj").reshape(shape).transpose(1, 2, 0, 3) for part in "qkv"
        )
        past_keys, past_values = cache.get(layer, (keys[:, :, :0], values[:, :, :0]))
        positions = past_keys.shape[2] + np.arange(len(x))
        keys = np.concatenate([past_keys, self.rotate(keys, positions)], axis=2)
        values = np.concatenate([past_values, values], axis=2)
        cache[layer] = (keys, values)
        scores = self.rotate(queries, positions) @ keys.swapaxes(2, 3) / self.head_size**0.5
        scores[..., np.arange(keys.shape[2]) > positions[:, None]] = -np.inf
        mixed = (softmax(scores) @ values).transpose(2, 0, 1, 3).reshape(x.shape)
        return self.project(mixed, f"{name}.o_proj")

    def rotate(self, x: Array, positions: Array) -> Array:
        speeds = float(self.config["rope_theta"]) ** (-np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(positions, speeds).astype(np.float32)
        a, b = np.split(x, 2, axis=-1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    def norm(self, x: Array, name: str) -> Array:
        size = np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"])
        return np.asarray(x / size * self.weights[f"{name}.weight"])

    def project(self, x: Array, name: str) -> Array:
        return np.asarray(x @ self.weights[f"{name}.weight"].T)
