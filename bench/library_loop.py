"""A bare batched loop of a model's own library, for `hub_models.py`.

    library_loop.py embedding|image FOLDER INPUTS

INPUTS holds a JSON list of texts, or of files' paths. Each line of standard input gives a batch size, a number of
seconds and how many batches go into one call, and is answered with the inputs a second. sentence-transformers sorts
the texts of a call by length. A batch size of 0 asks for the answers to the first inputs.
"""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers import AutoImageProcessor, AutoModelForImageClassification

CHECKED = 4

Model = Callable[[list[str], int], list]


def embedder(folder: str) -> Model:
    model = SentenceTransformer(folder, device="cpu")
    return lambda texts, size: list(model.encode(texts, batch_size=size))


def classifier(folder: str) -> Model:
    processor = AutoImageProcessor.from_pretrained(folder)
    model = AutoModelForImageClassification.from_pretrained(folder).eval()

    @torch.inference_mode()
    def classify(files: list[str], _: int) -> list:
        inputs = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
        return list(model(**inputs).logits.softmax(-1).topk(5).values)

    return classify


def main(task: str, folder: str, listing: str) -> None:
    model = {"embedding": embedder, "image": classifier}[task](folder)
    inputs = json.loads(Path(listing).read_text())
    stream = itertools.cycle(inputs)
    for line in sys.stdin:
        size, seconds, batches = json.loads(line)
        if size == 0:
            print(json.dumps([each.tolist() for each in model(inputs[:CHECKED], CHECKED)]), flush=True)
            continue
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            done += len(model(list(itertools.islice(stream, size * batches)), size))
        print(done / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
