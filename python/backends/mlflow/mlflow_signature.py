"""The columns and tensors of an MLflow signature, and how their values travel."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
from table_config import SAMPLE_TEXT, STRING, Field, travels_as

_TYPES = {
    "boolean": "TYPE_BOOL",
    "integer": "TYPE_INT32",
    "long": "TYPE_INT64",
    "float": "TYPE_FP32",
    "double": "TYPE_FP64",
    "string": STRING,
    "binary": STRING,
    "datetime": STRING,
}
_SAMPLES = {"boolean": True, "float": 1.0, "double": 1.0, "datetime": "2025-01-31T12:00:00", "map": {}}


@dataclass(frozen=True)
class Spec:
    # Its name in the signature, or else its place.
    key: str | int
    field: Field
    # "tensor", the type of a column or of its arrays' items, or "json" for any other column.
    kind: str
    # None where any made-up value will do. The curl line shows an optional input only if it has one.
    sample: object = None

    def to_model(self, name: str, values: Any) -> Any:
        """A column. In an optional one, an empty string is a missing value."""
        if values.ndim > 1:
            return pandas.Series(list(values), dtype=object)
        if values.dtype != object:
            return values
        if self.field.optional:
            values = np.where(values == "", np.nan, values)
        try:
            if self.kind == "json":
                values = [json.loads(each) if isinstance(each, str) else None for each in values]
            elif self.kind == "datetime":
                return pandas.to_datetime(values, format="ISO8601", utc=True).tz_localize(None)
        except ValueError as error:
            form = "JSON" if self.kind == "json" else "a date in ISO 8601"
            raise ValueError(f"input '{name}' must be {form}: {error}") from None
        return pandas.Series(values, dtype=object)

    def missing_dtype(self) -> str:
        return {"TYPE_FP32": "float32", STRING: "object", "TYPE_BOOL": "object"}.get(
            self.field.data_type, "float64"
        )

    def from_model(self, values: Any) -> Any:
        if self.kind == "json":
            rows = [values] if isinstance(values, dict) else values
            return np.array([json.dumps(each, default=_plain) for each in rows], object)
        if isinstance(values, pandas.Series) and len(self.field.shape) > 1:
            values = values.tolist()
        # NumPy's own strings would lose their last zero bytes.
        return np.asarray(values, object if self.kind in ("string", "binary") else None)


def read_specs(schema: Any, unnamed: str) -> dict[str, Spec]:
    """By the name of the tensor. Those with no name in the signature are called `unnamed`, and numbered if several."""
    specs = {}
    for at, each in enumerate(schema.inputs):
        key = at if each.name is None else each.name
        name = key if isinstance(key, str) else unnamed if len(schema.inputs) == 1 else f"{unnamed}_{key}"
        if schema.is_tensor_spec():
            specs[name] = Spec(key, Field(travels_as(each.type), tuple(each.shape)), "tensor")
        else:
            specs[name] = _column(key, each.to_dict())
    return specs


def _column(key: str | int, column: dict[str, Any]) -> Spec:
    optional = not column.get("required", True)
    item, shape = column, [-1]
    while item["type"] in ("array", "sparkml_vector"):
        item, shape = item.get("items", {"type": "double"}), [*shape, -1]
    kind = item["type"]
    if kind not in _TYPES:
        return Spec(key, Field(STRING, optional=optional), "json", json.dumps(_sample(column)))
    sample = _sample(item) if optional or kind == "datetime" else None
    return Spec(key, Field(_TYPES[kind], tuple(shape), optional), kind, sample)


def _sample(schema: dict[str, Any]) -> object:
    if "properties" in schema:
        return {
            name: _sample(each) for name, each in schema["properties"].items() if each.get("required", True)
        }
    if "items" in schema:
        return [_sample(schema["items"])]
    return _SAMPLES.get(schema["type"], SAMPLE_TEXT if _TYPES.get(schema["type"]) == STRING else 1)


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return value.tolist() if hasattr(value, "tolist") else str(value)
