"""Reads a model with OpenVINO, and fits its tensors to a configuration."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import openvino as ov
from backend_files import model_path
from backend_signature import (
    Config,
    Signature,
    TensorSpec,
    check_all_given,
    check_names,
    check_shapes,
    claims,
    model_dims,
)
from openvino_settings import Settings

from triton_python_backend_utils import TritonModelException

_ELEMENTS = {
    "TYPE_BOOL": ov.Type.boolean,
    "TYPE_STRING": ov.Type.string,
    **{f"TYPE_FP{bits}": getattr(ov.Type, f"f{bits}") for bits in (16, 32, 64)},
    **{f"TYPE_INT{bits}": getattr(ov.Type, f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"TYPE_UINT{bits}": getattr(ov.Type, f"u{bits}") for bits in (8, 16, 32, 64)},
}
_DATA_TYPES = {element.get_type_name(): name for name, element in _ELEMENTS.items()}


def summary(raised: Exception) -> str:
    """Without the lines that say where in OpenVINO's source it was passed on."""
    return re.sub(r"Exception from \S+:\n", "", str(raised)).strip()


def read(config: Config, settings: Settings) -> tuple[Any, Any]:
    """The core, and the model."""
    path = model_path(config)
    core = ov.Core()
    try:
        if settings.extension:
            core.add_extension(settings.extension)
        model = core.read_model(path)
    except Exception as raised:  # Each of OpenVINO's readers has kinds of its own.
        raise TritonModelException(
            f"failed to load '{path}': {summary(raised)}\nIt must be a model that OpenVINO reads, such as an "
            "ONNX file, or model.xml with model.bin beside it. If it comes from Git, run 'git lfs pull'."
        ) from None
    for side, ports in (("INPUT", model.inputs), ("OUTPUT", model.outputs)):
        for place, port in enumerate(ports):
            if not port.get_names():
                port.get_tensor().set_names({f"{side}__{place}"})
    return core, model


def signature_of(model: Any, config: Config) -> Signature:
    """A tensor may have several names: the configuration's comes first. Outputs that it omits are left out."""
    outputs = _specs(model.outputs, config, "output")
    if config.get("output"):
        outputs = {name: outputs[name] for name, _ in claims(config, "output") if name in outputs}
    return Signature(_specs(model.inputs, config, "input"), outputs)


def has_batch_layout(model: Any, config: Config) -> bool:
    """Whether the file marks every first axis as the batch, and the configuration has not spelled it out."""
    ports = [*model.inputs, *model.outputs]
    layouts = [ov.layout_helpers.get_layout(port) for port in ports]
    if not all(
        ov.layout_helpers.has_batch(each) and ov.layout_helpers.batch_idx(each) == 0 for each in layouts
    ):
        return False
    return config.get("max_batch_size", 0) > 0 or not any(
        entry["name"] in specs and len(specs[entry["name"]].shape or ()) == len(model_dims(entry)) > 0
        for side, specs in signature_of(model, config).sides()
        for entry in config.get(side, ())
    )


def narrowed_inputs(model: Any) -> set[str]:
    """All the names of the integer inputs that a CPU cuts to INT32. Those that only become floats stay whole."""

    def keeps_value(node: Any) -> bool:
        kind = node.get_type_name()
        return kind in ("Result", "ShapeOf") or (kind == "Convert" and node.get_element_type().is_real())

    return {
        name
        for port in model.inputs
        if port.get_element_type() in (ov.Type.i64, ov.Type.u64, ov.Type.u32)
        and not all(keeps_value(target.get_node()) for target in port.get_target_inputs())
        for name in port.get_names()
    }


def fit(model: Any, config: Config, settings: Settings) -> tuple[Any, int]:
    """Also returns the number of rows to which every batch must be padded, or 0."""
    for side, ports in (("input", model.inputs), ("output", model.outputs)):
        check_names(config, side, [name for port in ports for name in sorted(port.get_names())])
    inputs = signature_of(model, config).inputs
    check_all_given(config, inputs.keys() - dict(claims(config, "input")).keys())

    limit = config["max_batch_size"]
    entries = [entry for entry in config["input"] if not entry.get("allow_ragged_batch")]
    is_fixed = all((inputs[entry["name"]].shape or [-1])[0] == limit for entry in entries)
    is_plain = len(entries) == len(config["input"]) and not config.get("batch_input")
    padded_rows = limit if is_plain and (is_fixed or settings.pads) else 0
    shapes = {}
    for entry in entries:
        shape = inputs[entry["name"]].shape
        rows = [padded_rows or -1] * (limit > 0)
        wanted = rows + (model_dims(entry) if settings.reshapes or shape is None else shape[len(rows) :])
        # With another rank, the check below says more than a failed reshape would.
        fits = shape is None or settings.reshapes or len(shape) == len(rows + model_dims(entry))
        if wanted != shape and shape != [] and fits:
            shapes[entry["name"]] = wanted
    if shapes:
        _reshape(model, config, shapes)
    check_shapes(config, signature_of(model, config))
    return _with_types(model, config), padded_rows


def _reshape(model: Any, config: Config, shapes: dict[str, list[int]]) -> None:
    try:
        model.reshape(shapes)
    except RuntimeError as raised:
        raise TritonModelException(
            f"model '{config['name']}' cannot take the shapes {shapes}: {summary(raised)}\nSet "
            "ENABLE_BATCH_PADDING to YES, or 'max_batch_size' to 0 with the file's own 'dims'."
        ) from None


def _with_types(model: Any, config: Config) -> Any:
    """OpenVINO converts between the configuration's datatypes and the file's."""
    steps = ov.preprocess.PrePostProcessor(model)
    for side, select in (("input", steps.input), ("output", steps.output)):
        for entry in config[side]:
            if entry["data_type"] not in _ELEMENTS:
                raise TritonModelException(
                    f"unsupported datatype {entry['data_type']} for {side} '{entry['name']}' for model "
                    f"'{config['name']}'. Use TYPE_FP32, which OpenVINO converts."
                )
            select(entry["name"]).tensor().set_element_type(_ELEMENTS[entry["data_type"]])
    return steps.build()


def _specs(ports: Sequence[Any], config: Config, side: str) -> dict[str, TensorSpec]:
    claimed = dict(claims(config, side))
    return {
        name: _spec(port)
        for port in ports
        for name in sorted(port.get_names() & claimed.keys()) or [port.get_any_name()]
    }


def _spec(port: Any) -> TensorSpec:
    element, shape = port.get_element_type().get_type_name(), port.get_partial_shape()
    sizes = [size.get_length() if size.is_static else -1 for size in shape] if shape.rank.is_static else None
    return TensorSpec("TYPE_FP32" if element == "bf16" else _DATA_TYPES.get(element, element), sizes)
