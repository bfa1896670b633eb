"""Downloads SmolLM2-135M-Instruct (Apache-2.0) and writes it as a GGUF file: convert.py FILE [Q4_0|Q8_0|F16].

Most models are published as GGUF already, and llama.cpp's own converter knows all the others.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found, unused-ignore]

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(SOURCE, name)).read_bytes())


def read_weights() -> Iterator[tuple[str, np.ndarray]]:
    """NumPy has no BF16, which is the upper half of an FP32."""
    file = np.memmap(hf_hub_download(SOURCE, "model.safetensors"), mode="r")
    start = 8 + int(file[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(file[8:start])).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            halves = np.asarray(file[start + first : start + end]).view("<u2")
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = read_json("tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json("tokenizer_config.json")["chat_template"])


def convert(path: Path, precision: str = "Q8_0") -> None:
    config = read_json("config.json")
    width, heads = config["hidden_size"], config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{precision}"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_weights():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates a head's two halves against each other, and llama.cpp its neighbouring rows.
            halves = weights.reshape(-1, 2, width // heads // 2, width)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        is_coarse = precision == "Q4_0" and "embed_tokens" in name  # They also give the logits.
        kind = gguf.GGMLQuantizationType["F32" if weights.ndim == 1 else "Q8_0" if is_coarse else precision]
        stored = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(str(stored), gguf.quants.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), *sys.argv[2:3])
