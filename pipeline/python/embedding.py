"""Embeds a text with sentence-transformers. For a bare encoder, `pooling` and `normalize` are parameters."""

from __future__ import annotations

import copy
import gc
import json
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

import triton_python_backend_utils as pb_utils
from checkpoint import Checkpoint, refuse_missing_weights
from rows import BadInput, Result
from text_model import Text, TextModel, Tokens


class TritonPythonModel(TextModel):
    def load(self, checkpoint: Checkpoint) -> None:
        with checkpoint.explained():
            self.model = (_bare if "pooling" in checkpoint.parameters else _saved)(checkpoint).eval()
        self.tokenizer = self.model.tokenizer
        if self.model.transformers_model is None or not callable(self.tokenizer):
            raise pb_utils.TritonModelException(
                f"this model starts with {type(self.model[0]).__name__}, and Despina needs a Transformer there. "
                "Serve it from a Python model of your own."
            )
        if not checkpoint.trusts_code:  # A publisher's own class may load in its own way.
            _check_weights(self.model.transformers_model, checkpoint.folder)
        self.model.max_seq_length = self.max_tokens
        # Padding on the left would move a text's positions. It is masked, so any token will do for it.
        self.tokenizer.padding_side = "right"
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.convert_ids_to_tokens(0)
        self.pad_id = self.tokenizer.pad_token_id
        gc.freeze()

    def prompt_for(self, name: str | None) -> str:
        prompts = self.model.prompts
        if name is not None and name not in prompts:
            raise BadInput(f"there is no prompt named {name[:40]!r}. This model has {', '.join(prompts)}")
        return prompts.get(self.model.default_prompt_name if name is None else name) or ""

    def forward(self, batch: list[tuple[Text, Tokens]]) -> Any:
        """The library takes one prompt, and one side to cut, for a whole pass."""
        kinds: dict[tuple[str, str], list[int]] = {}
        for at, (text, _) in enumerate(batch):
            kinds.setdefault((text.prompt, text.side), []).append(at)
        vectors: dict[int, Any] = {}
        for (prompt, side), group in kinds.items():
            self.tokenizer.truncation_side = side
            # Given a bare string, a model that also takes pictures would open one that looks like a path or URL.
            features = self.model.preprocess([{"text": batch[at][0].parts[0]} for at in group], prompt=prompt)
            placed = {
                name: value.to(self.device) if torch.is_tensor(value) else value
                for name, value in features.items()
            }
            vectors.update(zip(group, self.model(placed)["sentence_embedding"], strict=True))
        return torch.stack([vectors[at] for at in range(len(batch))])

    def finish(self, text: Text, outputs: list[Any]) -> Result:
        return {"embedding": outputs[0][: self.model.truncate_dim]}


def _saved(checkpoint: Checkpoint) -> Any:
    return SentenceTransformer(
        str(checkpoint.folder),
        device=str(checkpoint.device),
        model_kwargs=checkpoint.weight_options(),
        **checkpoint.trust_options(),
    )


def _bare(checkpoint: Checkpoint) -> Any:
    encoder = Transformer.load(
        str(checkpoint.folder), model_kwargs=checkpoint.weight_options(), **checkpoint.trust_options()
    )
    modes = tuple(checkpoint.parameters["pooling"].split(","))
    modules = [encoder, Pooling(encoder.get_embedding_dimension(), modes)]
    if checkpoint.parameters.get("normalize") == "true":
        modules.append(Normalize())
    return SentenceTransformer(modules=modules, device=str(checkpoint.device))


def _check_weights(network: Any, folder: Path) -> None:
    """sentence-transformers keeps the report of its load to itself. Another costs little: the files are mapped."""
    stages = folder / "modules.json"
    _, report = type(network).from_pretrained(
        folder / json.loads(stages.read_text())[0]["path"] if stages.exists() else folder,
        config=copy.deepcopy(network.config),
        use_safetensors=True,
        dtype="auto",
        output_loading_info=True,
    )
    refuse_missing_weights(network, report)
