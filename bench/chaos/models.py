"""The models under test, as the clients know them.

Every model adds its generation's weight to what it is given. A request begins with a zero, so the first
element of an answer is the sum of the weights that it passed through. A language model spells its weight instead.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass

SEQUENCE_SLOTS = 2
EXECUTE_TIMEOUT_SECS = 5
WIDE = 1024
WIDE_TOKEN_BYTES = 1 << 14
MOST_INSTANCES = 3


@dataclass(frozen=True)
class Model:
    name: str
    backend: str
    # What it does: a key of `sources.PYTHON` or `sources.TYPESCRIPT`.
    code: str = "add"
    # An ensemble's steps, or the model that this one calls.
    calls: tuple[str, ...] = ()
    instances: int = 1
    # Its answer is its input, this many times over.
    repeat: int = 1
    decoupled: bool = False
    sequences: bool = False
    has_timeout: bool = False
    config: str = ""
    # The length of each token's text, if it is a language model.
    token_bytes: int = 0

    @property
    def is_language(self) -> bool:
        return self.backend == "llama"

    def may_share_worker(self, other: Model) -> bool:
        return other is self or self.backend == other.backend == "onnxruntime"

    def weighted(self) -> list[str]:
        """The models whose workers a request to this one passes through."""
        own = [] if self.backend == "ensemble" else [self.name]
        return own + [name for callee in self.calls for name in MODELS[callee].weighted()]


def weight(name: str, generation: int) -> int:
    return zlib.crc32(f"{name} {generation}".encode()) % 10_000_000


_BATCHED = "dynamic_batching { max_queue_delay_microseconds: 500 }"
_IDLE = "max_sequence_idle_microseconds: 10000000"
_DIRECT = f"sequence_batching {{ {_IDLE} }}"
_OLDEST = f"sequence_batching {{ {_IDLE} oldest {{ max_candidate_sequences: {SEQUENCE_SLOTS} }} }}"

MODELS = {
    model.name: model
    for model in (
        Model("py", "python", "uneven", instances=2, has_timeout=True),
        Model("py_cached", "python", config="response_cache { enable: true }"),
        Model("py_wide", "python", repeat=WIDE, has_timeout=True),
        Model("ts", "typescript", has_timeout=True, config=_BATCHED),
        Model("onnx", "onnxruntime", has_timeout=True, config=_BATCHED),
        Model("onnx_wide", "onnxruntime", repeat=WIDE, config=_BATCHED),
        Model("torch", "pytorch", config=_BATCHED),
        Model("py_bls", "python", "call", ("onnx",)),
        Model("py_async_bls", "python", "async_call", ("ts",)),
        Model("ts_bls", "typescript", "call", ("py",)),
        Model("chain", "ensemble", calls=("py", "onnx", "ts")),
        Model("py_sequence", "python", "sequence", sequences=True, has_timeout=True, config=_DIRECT),
        Model("ts_sequence", "typescript", "sequence", sequences=True, config=_OLDEST),
        Model("py_stream", "python", "stream", decoupled=True, has_timeout=True),
        Model("py_async_stream", "python", "async_stream", decoupled=True),
        Model("ts_stream", "typescript", "stream", decoupled=True),
        Model("py_bls_stream", "python", "relay", ("ts_stream",), decoupled=True),
        Model("ts_bls_stream", "typescript", "relay", ("py_async_stream",), decoupled=True),
        Model("stream_to_cached", "ensemble", calls=("py_async_stream", "py_cached"), decoupled=True),
        Model("stream_to_two", "ensemble", calls=("ts_stream", "py"), decoupled=True),
        Model("llama", "llama", decoupled=True, has_timeout=True, token_bytes=16),
        # Its answers outgrow the sockets' buffers, so a slow reader pauses them.
        Model("llama_wide", "llama", decoupled=True, token_bytes=WIDE_TOKEN_BYTES),
    )
}
