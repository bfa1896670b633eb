"""What the models of pictures share: from files to the network's inputs, and those in batches."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor

import triton_python_backend_utils as pb_utils
from checkpoint import Checkpoint
from image_file import Decoder
from rows import BadInput, Result, Row, RowModel
from uploads import file_in

# By the network's name for it: a tensor with a batch axis.
Inputs = dict[str, torch.Tensor]

# A processor enlarges all of a thin picture, which could take gigabytes, before it crops the centre.
MAX_RATIO = 64
# What a processor whose sizes differ may give the network for one picture.
MAX_VALUES = 3 * 2048 * 1024
# The network takes so many pictures of the usual size at once. A CPU is fastest with what fits its caches.
USUAL_VALUES = 3 * 224 * 224
GPU_BATCH_SIZE = 64
CPU_BATCH_SIZE_PER_THREAD = 2


class ImageModel(RowModel):
    """A model says how to `load` its network, and how to `answer` a batch of inputs."""

    def load(self, checkpoint: Checkpoint) -> Any:
        raise NotImplementedError

    def answer(self, inputs: Inputs) -> list[Result]:
        raise NotImplementedError

    def initialize(self, args: dict[str, str]) -> None:
        checkpoint = Checkpoint(args)
        self.decoder = Decoder(checkpoint.parameters)
        self.processor = checkpoint.load(AutoImageProcessor)
        self.device = checkpoint.device
        on_cpu = CPU_BATCH_SIZE_PER_THREAD * torch.get_num_threads()
        self.batch_values = USUAL_VALUES * (on_cpu if self.device.type == "cpu" else GPU_BATCH_SIZE)
        self.network = self.load(checkpoint)
        self.dtype = self.network.dtype
        self.is_grey = getattr(self.network.config, "num_channels", 3) == 1
        self._probe()

    def prepare(self, row: Row, request: pb_utils.InferenceRequest) -> Inputs:
        """Only one picture at a time exists at its full size."""
        picture = self.decoder.decode(file_in(row, "image"))
        refusal = f"this model cannot take a picture of {picture.width} x {picture.height} pixels"
        if max(picture.size) > MAX_RATIO * min(picture.size):
            if self.crops:
                picture = _centre_of(picture)
            elif not self.has_one_size:
                raise BadInput(f"{refusal}: one side may be at most {MAX_RATIO} times the other. Crop it.")
        try:
            inputs = self._process(picture)
        except (ValueError, RuntimeError) as error:
            raise BadInput(f"{refusal}: {error}") from None
        if not self.has_one_size and _count(inputs) > MAX_VALUES:
            raise BadInput(f"{refusal}: its processor leaves it too large. Crop it, or scale it down.")
        return inputs

    def run(self, prepared: list[Inputs]) -> list[Result]:
        by_shape = defaultdict(list)
        for at, inputs in enumerate(prepared):
            by_shape[_shapes(inputs)].append(at)
        results: dict[int, Result] = {}
        for alike in by_shape.values():
            size = max(self.batch_values // _count(prepared[alike[0]]), 1)
            for start in range(0, len(alike), size):
                batch = alike[start : start + size]
                answers = self.answer(self._join([prepared[at] for at in batch]))
                results.update(zip(batch, answers, strict=True))
        return [results[at] for at in range(len(prepared))]

    def _probe(self) -> None:
        """Learns what the processor does by trying it. A network that cannot run then fails the load."""
        square, long, marked = (Image.new("RGB", (width, 64)) for width in (64, 512, 512))
        marked.paste("white", (0, 0, 64, 64))
        first, second, third = map(self._process, (square, long, marked))
        self.has_one_size = _shapes(first) == _shapes(second)
        self.crops = all(torch.equal(second[name], third[name]) for name in second)
        try:
            self._try_layout(torch.channels_last, first)  # Convolutions are faster so.
        except RuntimeError:  # Some networks take views that need the usual layout.
            self._try_layout(torch.contiguous_format, first)

    def _try_layout(self, layout: torch.memory_format, inputs: Inputs) -> None:
        for module in self.network.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.to(memory_format=layout)
        with torch.inference_mode():
            self.run([inputs, inputs])

    def _process(self, picture: Image.Image) -> Inputs:
        return dict(self.processor(picture.convert("L") if self.is_grey else picture, return_tensors="pt"))

    def _join(self, batch: list[Inputs]) -> Inputs:
        joined = {}
        for name, first in batch[0].items():
            dtype = self.dtype if first.is_floating_point() else first.dtype
            joined[name] = torch.cat([inputs[name] for inputs in batch]).to(self.device, dtype)
        return joined


def _centre_of(picture: Image.Image) -> Image.Image:
    longest = MAX_RATIO * min(picture.size)
    left, top = (max(side - longest, 0) // 2 for side in picture.size)
    return picture.crop((left, top, picture.width - left, picture.height - top))


def _shapes(inputs: Inputs) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in inputs.values())


def _count(inputs: Inputs) -> int:
    return max(int(tensor.numel()) for tensor in inputs.values())
