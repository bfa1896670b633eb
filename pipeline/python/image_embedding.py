"""Makes a vector of a picture. Its settings are the parameters in config.pbtxt."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from checkpoint import Checkpoint, refuse_missing_weights
from image_model import ImageModel, Inputs
from rows import Result


class TritonPythonModel(ImageModel):
    def load(self, checkpoint: Checkpoint) -> Any:
        self.normalizes = checkpoint.parameters.get("normalize") == "true"
        config = checkpoint.load(transformers.AutoConfig)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # A masked autoencoder would hide random patches.
        options = {"config": config, "output_loading_info": True, **checkpoint.weight_options()}
        network, report = checkpoint.load(_class_of(config), **options)
        refuse_missing_weights(network, report)
        # A classifier's files often lack the pooler, which would then be random.
        self.has_pooler = not any(name.startswith("pooler.") for name in report["missing_keys"])
        self.has_class_token = any(name.endswith("cls_token") for name, _ in network.named_parameters())
        return network.to(checkpoint.device).eval()

    def answer(self, inputs: Inputs) -> list[Result]:
        # A model of pictures and texts, such as CLIP, has a method for its side of pictures.
        outputs = getattr(self.network, "get_image_features", self.network)(**inputs)
        vectors = self._pool(outputs).flatten(1).float()
        if self.normalizes:
            vectors = torch.nn.functional.normalize(vectors)
        return [{"embedding": vector} for vector in vectors.cpu().numpy()]

    def _pool(self, outputs: Any) -> torch.Tensor:
        if isinstance(outputs, torch.Tensor):
            return outputs
        if "image_embeds" in outputs:
            return outputs["image_embeds"]
        if self.has_pooler and "pooler_output" in outputs:
            return outputs["pooler_output"]
        states = outputs["last_hidden_state"]
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.has_class_token else states.mean(1)


def _class_of(config: Any) -> Any:
    """AutoModel would leave out the projection into the space of texts."""
    name = (config.architectures or [""])[0]
    return getattr(transformers, name) if name.endswith("WithProjection") else transformers.AutoModel
