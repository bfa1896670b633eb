"""Writes the models' folders, and the parts of them that faults change."""

from __future__ import annotations

import importlib.util
import json
import os
from pathlib import Path

import numpy as np

from kit.graphs import graph, write_onnx
from kit.repository import DECOUPLED, ensemble, instances, port, step, write_model

from . import sources
from .language_model import CONTEXT_LENGTH, write_language_model
from .models import EXECUTE_TIMEOUT_SECS, MODELS, SEQUENCE_SLOTS, Model, weight

TABLE_SIZE = 1 << 18
# Small enough that requests wait for a slot, and long answers take each other's cells.
LANGUAGE_LIMITS = {"despina.threads": 1, "despina.slots": 3, "despina.kv_cache_tokens": CONTEXT_LENGTH}
PYTORCH_ENV = os.environ.get("PYTORCH_ENV")


def available_models() -> list[Model]:
    has_torch = PYTORCH_ENV or importlib.util.find_spec("torch")
    return [model for model in MODELS.values() if has_torch or model.backend != "pytorch"]


def write_folder(repository: Path, model: Model) -> None:
    if model.backend == "ensemble":
        tensors = ["X", *model.calls[:-1], "Y"]
        steps = (step(name, tensors[at], tensors[at + 1]) for at, name in enumerate(model.calls))
        write_model(repository, model.name, ensemble(*steps))
        return
    folder = write_model(repository, model.name, None)
    constants = {"REPEAT": model.repeat, "CALLEE": "".join(model.calls), "MAX_BATCH_SIZE": _batch_size(model)}
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in constants.items()]
    if model.backend == "python":
        (folder / "model.py").write_text("".join(lines) + sources.PYTHON[model.code])
    elif model.backend == "typescript":
        head = "".join(f"const {line}" for line in lines)
        (folder / "model.ts").write_text(head + sources.TYPESCRIPT[model.code])
    elif model.backend == "pytorch":
        (folder / "model.py").write_text(sources.PYTORCH)
    elif model.backend == "onnxruntime":
        # The table is the only tensor that is large enough to go into the external file.
        write_onnx(repository, model.name, _table_graph(model), save_as_external_data=True, location="weight")
    write_config(repository, model, model.instances)
    write_weight(repository, model, 0)


def write_config(repository: Path, model: Model, count: int, **rollout: str) -> None:
    parameters = {
        **{f"despina.{key}": value for key, value in rollout.items()},
        "despina.execute_timeout_secs": model.has_timeout and EXECUTE_TIMEOUT_SECS,
        "EXECUTION_ENV_PATH": model.backend == "pytorch" and PYTORCH_ENV,
        **(LANGUAGE_LIMITS if model.is_language else {}),
    }
    lines = [
        f'backend: "{model.backend}" max_batch_size: {_batch_size(model)}',
        "" if model.is_language else port("input", "X") + port("output", "Y"),
        instances(count),
        DECOUPLED if model.decoupled else "",
        model.config,
        *(f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in parameters.items() if v),
    ]
    write_model(repository, model.name, "\n".join(lines))


def write_weight(repository: Path, model: Model, generation: int, in_place: bool = False) -> None:
    """In place, the file is truncated and filled again, as `cp` does it. Otherwise a new one replaces it."""
    value = weight(model.name, generation)
    is_table = model.backend == "onnxruntime"
    path = repository / model.name / "1" / ("model.gguf" if model.is_language else "weight")
    written = path if in_place else repository.parent / f"{model.name}.weight"
    if model.is_language:
        write_language_model(written, value, model.token_bytes)
    else:
        written.write_bytes(np.full(TABLE_SIZE, value, np.int32).tobytes() if is_table else b"%d" % value)
    written.replace(path)


def _batch_size(model: Model) -> int:
    if model.is_language:
        return 0
    return SEQUENCE_SLOTS if model.sequences else 8


def _table_graph(model: Model):
    """Each element takes its weight from its own row, so a table that is partly new shows."""
    nodes = [
        ("Mod", ["X", "size"], "row"),
        ("Gather", ["table", "row"], "weight"),
        ("Add", ["X", "weight"], "sum"),
        ("Tile", ["sum", "repeats"], "Y"),
    ]
    return graph(
        nodes,
        {"X": ("INT32", ["batch", "n"])},
        {"Y": ("INT32", ["batch", "m"])},
        table=np.zeros(TABLE_SIZE, np.int32),
        size=np.array([TABLE_SIZE], np.int32),
        repeats=np.array([1, model.repeat], np.int64),
    )
