"""Writes model folders and the parts of a config.pbtxt."""

from __future__ import annotations

import textwrap
from pathlib import Path

DECOUPLED = "model_transaction_policy { decoupled: true }"


def write_model(
    repository: Path, name: str, config: str | None, source: str | None = None, version: int = 1
) -> Path:
    """Writes config.pbtxt and <version>/model.py, each if given. Returns the version folder."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    if config is not None:
        (repository / name / "config.pbtxt").write_text(textwrap.dedent(config))
    if source is not None:
        (folder / "model.py").write_text(textwrap.dedent(source))
    return folder


def port(kind: str, name: str, extra: str = "", data_type: str = "INT32", dims: str = "-1") -> str:
    """One input or output of a configuration."""
    return f'{kind} {{ name: "{name}" data_type: TYPE_{data_type} dims: [{dims}] {extra} }}\n'


def parameters(**values: object) -> str:
    return "".join(f"parameters {{ key: '{k}' value {{ string_value: '{v}' }} }}" for k, v in values.items())


def config(*extra: str, batch: int = 8, x: str = "", **parameters: object) -> str:
    """A Python model from X to Y. Both are matrices, with or without a batch dimension."""
    dims = "-1" if batch else "-1, -1"
    return "\n".join(
        [
            f'backend: "python" max_batch_size: {batch}',
            port("input", "X", x, dims=dims) + port("output", "Y", dims=dims),
            *(f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in parameters.items()),
            *extra,
        ]
    )


def instances(count: int, extra: str = "") -> str:
    return f"instance_group {{ kind: KIND_CPU count: {count} {extra} }}"


def step(model: str, inputs: dict | str, outputs: dict | str, version: int = -1) -> str:
    """One ensemble step. A plain name is the ensemble tensor that X reads or that Y writes."""
    maps = {
        "input_map": inputs if isinstance(inputs, dict) else {"X": inputs},
        "output_map": outputs if isinstance(outputs, dict) else {"Y": outputs},
    }
    entries = (f'{kind} {{ key: "{k}" value: "{v}" }}' for kind in maps for k, v in maps[kind].items())
    return f'step {{ model_name: "{model}" model_version: {version} {" ".join(entries)} }}\n'


def scheduling(*steps: str) -> str:
    return f"ensemble_scheduling {{\n{''.join(steps)}}}"


def ensemble(*steps: str, extra: str = "", batch: int = 8) -> str:
    """An ensemble from X to Y."""
    ports = port("input", "X") + port("output", "Y")
    return f'platform: "ensemble" max_batch_size: {batch}\n{ports}{extra}\n{scheduling(*steps)}'


def sequences(*settings: str, idle_us: int = 60_000_000) -> str:
    return f"sequence_batching {{ max_sequence_idle_microseconds: {idle_us} {' '.join(settings)} }}"
