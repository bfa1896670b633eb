"""For each backend, a model that adds a number to its input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.graphs import graph
from kit.repository import port, write_model

ADDS = {"steady": 1, "cycled": 2}
RATE_LIMITED = 'rate_limiter { resources { name: "slot" count: 1 } }'
LEAVES = 1024

SOURCE = """
import atexit, os, uuid
import triton_python_backend_utils as pb_utils


def note(event, number):
    with open(JOURNAL, "a") as journal:
        journal.write(f"{NAME} {event} {number}\\n")


class TritonPythonModel:
    def initialize(self, args):
        kind = pb_utils.MetricFamily.COUNTER
        self.family = pb_utils.MetricFamily(name="soak_calls", description="Calls", kind=kind)
        self.calls = self.family.Metric(labels={"life": uuid.uuid4().hex})
        self.ran = 0
        atexit.register(note, "exited", os.getpid())
        note("started", os.getpid())

    def execute(self, requests):
        self.ran += len(requests)
        self.calls.increment(len(requests))
        arrays = [pb_utils.get_input_tensor_by_name(r, "X").as_numpy() for r in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", a + ADD)]) for a in arrays]

    def finalize(self):
        note("ran", self.ran)
"""


def table_model(add: int):
    """Y = X + table[X mod size], with 1 MiB of table so that a model which is never freed shows."""
    size = 1 << 18
    return graph(
        [("Mod", ["X", "size"], "row"), ("Gather", ["table", "row"], "add"), ("Add", ["X", "add"], "Y")],
        {"X": ("INT32", ["n"])},
        {"Y": ("INT32", ["n"])},
        table=np.full(size, add, np.int32),
        size=np.array([size], np.int32),
    )


def save_python(folder: Path, name: str, journal: Path) -> None:
    (folder / "model.py").write_text(
        f"NAME, ADD, JOURNAL = {name!r}, {ADDS[name]}, {str(journal)!r}\n{SOURCE}"
    )


def save_onnx(folder: Path, name: str, _journal: Path) -> None:
    (folder / "model.onnx").write_bytes(table_model(ADDS[name]).SerializeToString())


def save_tree(folder: Path, name: str, _journal: Path) -> None:
    import treelite
    from sklearn.ensemble import RandomForestRegressor

    x = np.arange(LEAVES)
    forest = RandomForestRegressor(1, bootstrap=False).fit(x[:, None], x + ADDS[name])
    treelite.sklearn.import_model(forest).serialize(folder / "checkpoint.tl")


def save_tensorflow(folder: Path, name: str, _journal: Path) -> None:
    import tensorflow as tf

    module = tf.Module()
    module.add = tf.Variable(ADDS[name])
    call = tf.function(
        lambda x: {"Y": x + module.add}, input_signature=[tf.TensorSpec([None], tf.int32, "X")]
    )
    tf.saved_model.save(module, str(folder / "model.savedmodel"), signatures=call)


@dataclass(frozen=True)
class Adder:
    backend: str
    save: Callable[[Path, str, Path], None]
    input: str = "X"
    output: str = "Y"
    datatype: str = "INT32"
    dtype: type = np.int32
    dims: tuple[int, ...] = (-1,)
    # It adds only to numbers below this.
    limit: int = 2**31 - 3

    def tensor(self, numbers: NDArray) -> NDArray:
        return (numbers % self.limit).astype(self.dtype).reshape(self.dims)

    def write(self, repository: Path, journal: Path) -> None:
        layout = {"data_type": self.datatype, "dims": ", ".join(map(str, self.dims))}
        ports = port("input", self.input, **layout) + port("output", self.output, **layout)
        for name in ADDS:
            group = (
                f"instance_group {{ kind: KIND_CPU count: {2 if name == 'cycled' else 1} {RATE_LIMITED} }}"
            )
            self.save(
                write_model(repository, name, f'backend: "{self.backend}" {ports} {group}'), name, journal
            )


ADDERS = {
    "python": Adder("python", save_python),
    "onnx": Adder("onnxruntime", save_onnx),
    "fil": Adder("fil", save_tree, "input__0", "output__0", "FP32", np.float32, (-1, 1), LEAVES),
    "openvino": Adder("openvino", save_onnx),
    "tensorflow": Adder("tensorflow", save_tensorflow),
}
