"""Runs under PyTorch, and saves the modules of the tests into the folder that it is given."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.jit._script import script  # PyTorch 2.16 has dropped their public names.
from torch.jit._trace import trace


class Arithmetic(nn.Module):
    def forward(self, left: Tensor, right: Tensor, scale: Tensor | None = None):
        assert bool((left >= 0).all()), "left is negative"
        if scale is not None:
            left = left * scale
        return left + right, left - right, torch.full_like(left, left.size(0)), left.sum()


class Keyed(nn.Module):
    def forward(self, given: dict[str, Tensor]):
        return given


class Words(nn.Module):
    def forward(self, words: list[str]):
        return [word + "!" for word in words], torch.tensor([len(word.split(" ")) for word in words])


class Accumulator(nn.Module):
    def forward(self, value: Tensor, total: Tensor, start: Tensor):
        total = total * (1 - start) + value
        return total * 10, total


class Ragged(nn.Module):
    """Adds to each element the number of elements up to the end of its request."""

    def forward(self, flat: Tensor, counts: Tensor, ends: Tensor):
        return flat + torch.repeat_interleave(ends, counts)


class Suppression(nn.Module):
    def forward(self, boxes: Tensor, scores: Tensor):
        return torchvision.ops.nms(boxes, scores, 0.5)


warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
for module in (Arithmetic, Keyed, Words, Accumulator, Ragged, Suppression):
    script(module()).save(folder / f"{module.__name__}.pt")

torch.manual_seed(0)
torch.save(nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.5)).state_dict(), folder / "weights.pt")
linear = nn.Sequential(nn.Linear(4, 3))
linear.load_state_dict(torch.load(folder / "weights.pt"))
resnet = torchvision.models.resnet18().eval()
rows, images = torch.rand(2, 4), torch.rand(3, 3, 64, 64)
trace(resnet, images).save(folder / "resnet.pt")
with torch.no_grad():
    np.savez(folder / "expected.npz", rows=rows, linear=linear(rows), images=images, resnet=resnet(images))
