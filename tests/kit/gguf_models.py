"""Writes tiny GGUF models. Their tokens are the 256 bytes, two control tokens, and any that a script adds."""

from __future__ import annotations

from pathlib import Path

import gguf
import numpy as np

START, END = "<|im_start|>", "<|im_end|>"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
HEADS = 2

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]


def _spelled(data: bytes) -> str:
    """As byte-level BPE writes a token."""
    return "".join(chr(byte if byte in _VISIBLE else 256 + _HIDDEN.index(byte)) for byte in data)


def start_writer(
    path, architecture, width, layers, context, template, pieces=(), controls=(), parts=1, pre="gpt-2"
):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(
        path, architecture, split_max_tensors=0 if parts == 1 else -(-(3 + 9 * layers) // parts)
    )
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_layer_norm_rms_eps(1e-6)
    tokens = [_spelled(bytes([byte])) for byte in range(256)] + [START, END]
    tokens += [piece if piece in controls else _spelled(piece.encode()) for piece in pieces]
    special = {START, END, *controls}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(
        [f"{_spelled(b'%c' % 254)} {_spelled(b'%c' % 255)}"]
    )  # It needs one. No UTF-8 has this.
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(257)
    writer.add_add_bos_token(False)
    if template:
        writer.add_chat_template(template)
    return writer


def add_attention(writer, width, layers, matrix):
    writer.add_feed_forward_length(width)
    writer.add_head_count(HEADS)
    for layer in range(layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix(width, width))


def _add_window(writer, width, layers, matrix):
    add_attention(writer, width, layers, matrix)
    writer.add_sliding_window(32)
    for layer in range(layers):
        for name in ("attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"):
            size = width if name.startswith("post") else width // HEADS
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(size, np.float32))


def _add_mamba(writer, width, layers, matrix):
    inner, state, rank, kernel = 2 * width, 16, 4, 4
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    for layer in range(layers):
        tensors = {
            "attn_norm.weight": np.ones(width, np.float32),
            "ssm_in.weight": matrix(2 * inner, width),
            "ssm_conv1d.weight": matrix(inner, kernel),
            "ssm_conv1d.bias": matrix(inner),
            "ssm_x.weight": matrix(rank + 2 * state, inner),
            "ssm_dt.weight": matrix(inner, rank),
            "ssm_dt.bias": matrix(inner),
            "ssm_a": -abs(matrix(inner, state)) / 10,
            "ssm_d": matrix(inner),
            "ssm_out.weight": matrix(width, inner),
        }
        for name, tensor in tensors.items():
            writer.add_tensor(f"blk.{layer}.{name}", tensor)


def finish_writer(writer, embeddings, output) -> Path:
    writer.add_tensor("token_embd.weight", embeddings)
    writer.add_tensor("output_norm.weight", np.ones(embeddings.shape[1], np.float32))
    writer.add_tensor("output.weight", output)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(writer.path)[0]


def write_random(
    path: Path, seed=0, context=2048, template=CHATML, parts=1, architecture="llama", pre="gpt-2", layers=2
) -> Path:
    """What it says depends on all of its prompt. It prefers printable ASCII, and ends only if it must.

    With `parts`, it is split, and the result is the first. `architecture` may be "mamba", or "gemma3" for a sliding
    window. `pre` names the rules by which its tokenizer finds words.
    """
    width = 64
    random = np.random.default_rng(seed)

    def matrix(*shape):
        return (random.normal(size=shape) / np.sqrt(shape[-1])).astype(np.float32)

    writer = start_writer(path, architecture, width, layers, context, template, parts=parts, pre=pre)
    {"llama": add_attention, "mamba": _add_mamba, "gemma3": _add_window}[architecture](
        writer, width, layers, matrix
    )
    output = matrix(258, width) * 4
    output[:32] = output[127:] = 0
    return finish_writer(writer, matrix(258, width), output)


def write_scripted(path: Path, pieces: list[str], template=CHATML, controls=(), context=4096) -> Path:
    """Whatever the prompt, it says these distinct pieces, a token each, and ends. `controls` are among them."""
    size = 258 + len(pieces)
    width = 64
    assert len(set(pieces)) == len(pieces) < width
    writer = start_writer(path, "llama", width, 1, context, template, pieces, controls)
    add_attention(writer, width, 1, lambda *shape: np.zeros(shape, np.float32))
    # A token's embedding is its place in the script, and the output names the token for the next place.
    embeddings = np.eye(width, dtype=np.float32)[[0] * 258 + list(range(1, len(pieces) + 1))]
    output = np.zeros((size, width), np.float32)
    for place, token in enumerate([*range(258, size), 257]):
        output[token, place] = 4
    return finish_writer(writer, embeddings, output)
