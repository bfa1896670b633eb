"""The tensors that a model's file describes: they complete a configuration, which must then fit them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from triton_python_backend_utils import TritonModelException

Config = dict[str, Any]

_SAME_NAME = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "string")
_TYPES = {name: name.upper() for name in _SAME_NAME} | {
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
    "bfloat16": "BF16",
    "object": "STRING",
}


def data_type_of(name: str) -> str:
    """From its name in NumPy, PyTorch or TensorFlow. One that configurations lack keeps that name."""
    return f"TYPE_{_TYPES[name]}" if name in _TYPES else name


@dataclass(frozen=True)
class TensorSpec:
    data_type: str
    # -1 is any size, and None any rank.
    shape: list[int] | None


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]

    def sides(self) -> tuple[tuple[str, Mapping[str, TensorSpec]], ...]:
        return ("input", self.inputs), ("output", self.outputs)


def claims(config: Config, side: str) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """Each tensor that the model must have. Those that only the server sees have no entry in `side`."""
    yield from ((entry["name"], entry) for entry in config.get(side, ()))
    sequences = config.get("sequence_batching", {})
    names = [state[f"{side}_name"] for state in sequences.get("state", ())]
    if side == "input":
        names += [control["name"] for control in sequences.get("control_input", ())]
        names += [name for entry in config.get("batch_input", ()) for name in entry["target_name"]]
    yield from ((name, None) for name in names)


def model_dims(entry: dict[str, Any]) -> list[int]:
    """As the model sees them, without the batch dimension."""
    return list(entry["reshape"].get("shape", ()) if "reshape" in entry else entry.get("dims", ()))


def complete_batching(config: Config, default_size: int, may_join: bool = True) -> None:
    """For a model that can batch. Without `may_join`, requests share a run only if the configuration says so."""
    config["max_batch_size"] = config.get("max_batch_size") or max(default_size, 0)
    if may_join and config["max_batch_size"] > 1 and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})


def complete_tensors(config: Config, side: str, specs: Mapping[str, TensorSpec], adds: bool) -> None:
    """Fills the gaps in the side's entries. With `adds`, the tensors that it leaves out get entries too."""
    entries = config.setdefault(side, [])
    if adds:
        taken = dict(claims(config, side))
        entries += [{"name": name} for name in specs if name not in taken]
    batches = config.get("max_batch_size", 0) > 0
    for entry in entries:
        spec = specs.get(entry["name"])
        if spec is None:
            continue
        subject = f"unable to autofill for '{config['name']}': its {side} '{entry['name']}'"
        if entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
            if not spec.data_type.startswith("TYPE_"):
                raise TritonModelException(
                    f"{subject} is of the type {spec.data_type}, which no request can carry. Export the "
                    "model with another, or list only the other outputs in config.pbtxt."
                )
            entry["data_type"] = spec.data_type
        if entry.get("dims"):
            continue
        if spec.shape is None:
            raise TritonModelException(f"{subject} may have any rank. Give its 'dims' in config.pbtxt.")
        dims = spec.shape[batches:]
        entry["dims"] = dims or [1]
        if batches and not dims:
            entry["reshape"] = {"shape": []}


def check_names(config: Config, side: str, names: Iterable[str]) -> None:
    allowed = list(names)
    for name, _ in claims(config, side):
        if name not in allowed:
            raise TritonModelException(
                f"unexpected inference {side} '{name}', allowed {side}s are: {', '.join(allowed)}. "
                "Rename it in config.pbtxt."
            )


def check_all_given(config: Config, missing: Iterable[str]) -> None:
    """`missing` are the model's inputs that the configuration does not claim."""
    if names := [f"'{name}'" for name in missing]:
        count = len(dict(claims(config, "input")))
        raise TritonModelException(
            f"unable to load model '{config['name']}', configuration expects {count} inputs, model provides "
            f"{count + len(names)}. Add {', '.join(names)} to config.pbtxt."
        )


def check_types(config: Config, signature: Signature) -> None:
    for side, specs in signature.sides():
        for entry in config[side]:
            actual = specs[entry["name"]].data_type
            if actual != entry["data_type"]:
                raise TritonModelException(
                    f"unable to load model '{config['name']}', configuration expects datatype "
                    f"{entry['data_type']} for {side} '{entry['name']}', model provides {actual}. "
                    "Change 'data_type'."
                )


def check_shapes(config: Config, signature: Signature) -> None:
    """A configuration may be wider than the model: a request that does not fit then fails."""
    limit = config["max_batch_size"]
    scattered = {name for entry in config.get("batch_output", ()) for name in entry["target_name"]}
    for side, specs in signature.sides():
        for entry in config[side]:
            actual = specs[entry["name"]].shape
            if actual is None or entry.get("allow_ragged_batch") or entry["name"] in scattered:
                continue
            given = [limit] * (limit > 0) + model_dims(entry)
            sizes = actual or [1]
            if len(sizes) != len(given) or any(a != b and -1 not in (a, b) for a, b in zip(sizes, given)):
                batch = f", with the 'max_batch_size' of {limit} first" if limit > 0 else ""
                raise TritonModelException(
                    f"model '{config['name']}', tensor '{entry['name']}': the model expects the shape "
                    f"{actual}, but the model configuration specifies {given}{batch}. Change 'dims' or "
                    "'max_batch_size'."
                )


def with_scalars(inputs: Mapping[str, Any], specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """A scalar travels as one element."""
    return {
        name: value.reshape(()) if specs[name].shape == [] and tuple(value.shape) == (1,) else value
        for name, value in inputs.items()
    }
