"""Matches the names in a configuration to the tensors of a model.pt2, and supplies those that it leaves out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from backend_signature import (
    Config,
    Signature,
    TensorSpec,
    check_all_given,
    check_names,
    check_shapes,
    check_types,
    claims,
    complete_batching,
    complete_tensors,
    with_scalars,
)
from pytorch_archive import ExportedProgram, Program
from torch.utils import _pytree as pytree

from triton_python_backend_utils import TritonModelException

_INDEXED = re.compile(r".*__(\d+)")


def complete(config: Config, program: ExportedProgram, default_max_batch_size: int) -> None:
    """Entries that are written say by their `dims` whether the model batches, so they are not overruled."""
    is_bare = not any(entry.get("dims") for side in ("input", "output") for entry in config.get(side, ()))
    if is_bare and (rows := program.most_rows()):
        complete_batching(config, int(min(rows, default_max_batch_size)))
    for side, specs in _signature(program, _places(config, program)).sides():
        complete_tensors(config, side, specs, adds=not config.get(side))


class ProgramBinding:
    def __init__(self, config: Config, program: Program) -> None:
        is_described = isinstance(program, ExportedProgram)
        places = _places(config, program)
        for side, names in _names(program).items():
            if not config[side]:
                raise TritonModelException(
                    f"model configuration must contain at least one {side}, none were specified. "
                    + ("" if is_described else "A package of AOT Inductor does not describe its tensors. ")
                    + f"List them in config.pbtxt ({', '.join(places[side])}), or serve the file that "
                    "torch.export.save writes, with auto-complete."
                )
            check_names(config, side, {**places[side], **names})
        given = [name for name, _ in claims(config, "input")]
        check_all_given(config, [name for name in places["input"] if name not in given])
        if len(given) > len(program.inputs):
            raise TritonModelException(
                f"two of the inputs {', '.join(given)} stand for the same argument. Remove one."
            )
        self._signature = _signature(program, places)
        if is_described:
            check_types(config, self._signature)
            check_shapes(config, self._signature)
        self._inputs = places["input"]
        self._outputs = {name: places["output"][name] for name, _ in claims(config, "output")}

    def arguments(self, inputs: dict[str, object]) -> tuple[list[object], dict[str, object]]:
        if missing := self._inputs.keys() - inputs.keys():
            raise TritonModelException(f"the model needs the input '{min(missing)}'. Send it.")
        tensors = with_scalars(inputs, self._signature.inputs)
        return [{place: tensors[name] for name, place in self._inputs.items()}], {}

    def name_results(self, returned: Any) -> dict[str, object]:
        return {name: returned[place] for name, place in self._outputs.items()}


def _signature(program: Program, places: dict[str, dict[str, int]]) -> Signature:
    unknown = TensorSpec("", None)
    return Signature(
        {name: program.inputs[place] or unknown for name, place in places["input"].items()},
        {name: program.outputs[place] or unknown for name, place in places["output"].items()},
    )


def _places(config: Config, program: Program) -> dict[str, dict[str, int]]:
    """Each tensor's place, by the configuration's name for it, or else by its plainest."""
    found: dict[str, dict[str, int]] = {}
    for side, names in _names(program).items():
        places = found[side] = {}
        for name, _ in claims(config, side):
            indexed = _INDEXED.fullmatch(name)
            place = names.get(name, names.get(f"{side.upper()}__{indexed[1]}") if indexed else None)
            if place is not None:
                places[name] = place
        for name, place in names.items():
            if place not in places.values():
                places[name] = place
    return found


def _names(program: Program) -> dict[str, dict[str, int]]:
    """All the names of each tensor, the plainest first: its own, then Triton's by its place and by its path."""
    positional, named = _numbered(program.in_tree)
    results = _numbered(program.out_tree)
    keys = results.items() if isinstance(results, Mapping) else ()
    inputs = [
        *((name, place) for place, name in program.arguments.items()),
        *((f"INPUT__{index}", place) for index, place in enumerate(program.inputs)),
        *_paths("ARGS", positional),
        *_paths("KWARGS", named),
    ]
    outputs = [
        *((str(key), place) for key, place in keys if isinstance(place, int)),
        *((f"OUTPUT__{index}", place) for index, place in enumerate(program.outputs)),
        *_paths("RESULT", results),
    ]
    return {
        "input": {name: place for name, place in inputs if place in program.inputs},
        "output": {name: place for name, place in outputs if place in program.outputs},
    }


def _numbered(tree: Any) -> Any:
    return pytree.tree_unflatten(list(range(tree.num_leaves)), tree)


def _paths(path: str, value: Any) -> Iterator[tuple[str, int]]:
    if isinstance(value, int):
        yield path, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _paths(f"{path}[{key}]", item)
