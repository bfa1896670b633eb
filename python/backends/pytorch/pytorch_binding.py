"""Matches the names in a configuration to a module's arguments and results, by Triton's conventions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from triton_python_backend_utils import TritonModelException

_INDEXED = re.compile(r".*?__(\d+)")


class Binding:
    def __init__(self, config: dict[str, Any], module: object) -> None:
        for side in ("input", "output"):
            if not config[side]:
                raise TritonModelException(
                    f"model configuration must contain at least one {side}, none were specified. A TorchScript "
                    "file or a class does not describe its tensors: list them in config.pbtxt."
                )
        sequences = config.get("sequence_batching", {})
        states = sequences.get("state", ())
        inputs = [port["name"] for port in config["input"]]
        inputs += [name for entry in config.get("batch_input", ()) for name in entry["target_name"]]
        # The server supplies these, so they have no place in the configuration's order.
        supplied = [control["name"] for control in sequences.get("control_input", ())]
        supplied += [state["input_name"] for state in states]
        outputs = [port["name"] for port in config["output"]]
        carried = [state["output_name"] for state in states if state["output_name"] not in outputs]

        self._takes_dict = False
        self._keywords: dict[str, str] | None = None
        self._absent: dict[str, object] = {}
        self._inputs = inputs + supplied
        if isinstance(module, torch.jit.ScriptModule):
            self._bind_script(config, module.forward.schema.arguments[1:], inputs, supplied)
            self._places = _places(outputs, carried)
        else:
            self._places = {name: place for place, name in enumerate(outputs + carried)}

    def arguments(self, inputs: dict[str, object]) -> tuple[list[object], dict[str, object]]:
        """An optional input that the batch lacks takes its argument's default, or else is None."""
        if self._takes_dict:
            return [inputs], {}
        if self._keywords is None:
            return [inputs.get(name) for name in self._inputs], {}
        return [], {self._keywords[name]: value for name, value in (self._absent | inputs).items()}

    def name_results(self, returned: object) -> dict[str, object]:
        if isinstance(returned, Mapping):
            missing = [name for name in self._places if name not in returned]
            if missing:
                raise TritonModelException(
                    f"the model returns a dictionary without the output '{missing[0]}'. Name the outputs "
                    f"after its keys: {_listed(list(returned))}."
                )
            return {name: returned[name] for name in self._places}
        is_strings = isinstance(returned, list) and all(isinstance(item, str) for item in returned)
        results = returned if isinstance(returned, (tuple, list)) and not is_strings else [returned]
        for name, place in self._places.items():
            if place >= len(results):
                raise TritonModelException(
                    f"The output {name} in the model configuration refers to an output index which doesn't "
                    f"exist. This model has {len(results)} outputs, numbered from 0."
                )
        return {name: results[place] for name, place in self._places.items()}

    def _bind_script(
        self, config: dict[str, Any], arguments: Sequence[Any], inputs: list[str], supplied: list[str]
    ) -> None:
        if len(arguments) == 1 and arguments[0].type.kind() == "DictType":
            self._takes_dict = True
            return
        names = [argument.name for argument in arguments]
        places = _places(inputs, supplied, names)
        bound = {arguments[place].name: name for name, place in places.items() if place < len(arguments)}
        defaulted = {argument.name for argument in arguments if argument.has_default_value()}
        if len(bound) < len(places) or set(names) - defaulted - set(bound):
            raise TritonModelException(
                f"unable to load model '{config['name']}', configuration expects {len(places)} inputs, model "
                f"provides {len(names)}. The inputs {_listed(list(places))} must each stand for one of the "
                f"arguments of forward(), {_listed(names)}: by its name, as NAME__INDEX, or by their order."
            )
        self._keywords = {name: argument for argument, name in bound.items()}
        self._absent = {bound[name]: None for name in bound.keys() - defaulted}
        ports = {port["name"]: port for port in config["input"]}
        for argument in arguments:
            if port := ports.get(bound.get(argument.name)):
                _check_argument(port, argument)


def _places(ordered: list[str], others: list[str], arguments: Sequence[str] = ()) -> dict[str, int]:
    """By the arguments' names if all have one, else by NAME__INDEX if all have that, else by their order."""
    if all(name in arguments for name in ordered):
        places = {name: arguments.index(name) for name in ordered}
    elif all(map(_INDEXED.fullmatch, ordered)):
        places = {name: _index(name) for name in ordered}
    else:
        places = {name: place for place, name in enumerate(ordered)}
    return places | {name: arguments.index(name) if name in arguments else _index(name) for name in others}


def _index(name: str) -> int:
    match = _INDEXED.fullmatch(name)
    if not match:
        raise TritonModelException(
            f"the control or state '{name}' does not follow <name>__<index> naming convention. Rename it "
            f"after its place among the model's arguments or results, such as '{name}__1'."
        )
    return int(match[1])


def _check_argument(port: dict[str, Any], argument: Any) -> None:
    needed = "List[str]" if port["data_type"] == "TYPE_STRING" else "Tensor"
    actual = argument.type.annotation_str
    subject = f"input '{port['name']}' goes to the argument '{argument.name}' of forward(), which"
    if actual not in (needed, f"Optional[{needed}]"):
        raise TritonModelException(
            f"{subject} is of type {actual}. An input of {port['data_type']} needs a {needed} there."
        )
    if port.get("optional") and actual == needed and not argument.has_default_value():
        raise TritonModelException(
            f"{subject} is required. Remove 'optional', or make it Optional[{needed}]."
        )


def _listed(names: Sequence[object]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"
