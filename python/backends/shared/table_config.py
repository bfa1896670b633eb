"""Completes the configuration of a model that answers each row of a table."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from backend_signature import Config, data_type_of

from triton_python_backend_utils import triton_string_to_numpy

STRING = "TYPE_STRING"
EXAMPLE = "despina.example"
# What stands in for a value that the example lacks, as in the line that `despina serve` prints.
SAMPLE_TEXT = "Hello, world"
_MAX_ROWS = 32768
_MAX_ELEMENTS = 2**24
_ASSUMED_LENGTH = 512


@dataclass(frozen=True)
class Field:
    """A tensor of the model."""

    data_type: str
    # With the rows first. -1 is any size.
    shape: tuple[int, ...] = (-1,)
    optional: bool = False

    @staticmethod
    def of(array: Any) -> Field:
        return Field(travels_as(array.dtype), (-1, *array.shape[1:]))


def travels_as(dtype: Any) -> str:
    return data_type_of(dtype.name) if dtype.kind in "biuf" else STRING


def given_example(config: Config) -> dict[str, Any]:
    """The server has checked it."""
    example: dict[str, Any] = json.loads(
        config.get("parameters", {}).get(EXAMPLE, {}).get("string_value", "{}")
    )
    return example


def set_parameter(config: Config, key: str, value: object) -> None:
    config.setdefault("parameters", {})[key] = {"string_value": json.dumps(value, ensure_ascii=False)}


def sample_row(inputs: Mapping[str, Field], example: Mapping[str, Any]) -> dict[str, Any]:
    row = {}
    for name, field in inputs.items():
        value = example.get(name, SAMPLE_TEXT if field.data_type == STRING else 1)
        values: Any = np.array(value, triton_string_to_numpy(field.data_type))
        row[name] = np.resize(values, [abs(size) for size in field.shape])
    return row


def complete(config: Config, inputs: Mapping[str, Field], outputs: Mapping[str, Field], joins: bool) -> None:
    """What the configuration says stands. With `joins`, requests share batches unless it has a scheduler."""
    fields = [*inputs.values(), *outputs.values()]
    declares_rows = any(
        len(dims := entry.get("dims", ())) >= len(inputs[entry["name"]].shape) and dims[0] == -1
        for entry in config.get("input", ())
    )
    if not config.get("max_batch_size") and not declares_rows and all(f.shape[:1] == (-1,) for f in fields):
        config["max_batch_size"] = max(1, min(_MAX_ROWS, _MAX_ELEMENTS // sum(map(_row_size, fields))))
    batches = config.get("max_batch_size", 0) > 0
    if batches and joins and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})

    for side, known in (("input", inputs), ("output", outputs)):
        entries = config.setdefault(side, [])
        if side == "input" or not entries:
            listed = {entry["name"] for entry in entries}
            entries += [{"name": name} for name in known if name not in listed]
        for entry in entries:
            field = known[entry["name"]]
            if entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
                entry["data_type"] = field.data_type
            if not entry.get("dims"):
                entry["dims"] = list(field.shape[batches:]) or [1]
            if field.optional and side == "input":
                entry["optional"] = True


def _row_size(field: Field) -> int:
    return max(1, math.prod(_ASSUMED_LENGTH if size < 0 else size for size in field.shape[1:]))
