"""Runs under PyTorch: trains a model, and saves it and another as .pt2 files into the folder that it is given."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, rows):
        scores = self.layers(rows)
        return {"scores": scores, "label": scores.argmax(1)}


class Nested(nn.Module):
    def forward(self, left, times, options, *, shift):
        return left * times + shift, {"both": (left - options["right"], left.sum())}


folder = Path(sys.argv[1])
torch.manual_seed(0)
rows = torch.randn(64, 4)
labels = (rows[:, 0] > rows[:, 1]).long()
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), 0.05)
for _ in range(40):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(rows)["scores"], labels).backward()
    optimizer.step()
assert (model.eval()(rows)["label"] == labels).float().mean() > 0.9
np.savez(folder / "expected.npz", rows=rows[:3], scores=model(rows[:3])["scores"].detach(), label=labels[:3])

program = torch.export.export(model, (rows,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
torch.export.save(program, folder / "classifier.pt2")
# Looking for the CPU's vector instructions takes longer than compiling the model.
options = {"cpp.vec_isa_ok": False, "aot_inductor.precompile_headers": False}
torch._inductor.aoti_compile_and_package(
    program, package_path=str(folder / "compiled.pt2"), inductor_configs=options
)

left, right, shift = torch.tensor([1, 2]), torch.tensor([3, 4]), torch.tensor(5)
nested = torch.export.export(Nested(), (left, 3, {"right": right}), {"shift": shift})
torch.export.save(nested, folder / "nested.pt2")
