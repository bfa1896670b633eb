"""Loads a SavedModel or a GraphDef, and finds the tensors that a configuration names."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

# Notes on how it was built, at every start.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

import tensorflow as tf
from backend_files import model_path
from backend_parameters import Parameters
from backend_signature import (
    Config,
    Signature,
    TensorSpec,
    check_all_given,
    check_names,
    check_shapes,
    check_types,
    claims,
    data_type_of,
)
from tensorflow.python.saved_model.loader_impl import SavedModelLoader, parse_saved_model

from triton_python_backend_utils import TritonModelException, get_model_dir

GRAPHDEF = "tensorflow_graphdef"
_DEFAULT_SIGNATURE = "serving_default"
# Operators whose inputs' values decide how many rows they give.
_VARYING_ROWS = re.compile(
    r"(Where|Unique|UniqueWithCounts|NonMaxSuppression\w*|DynamicPartition|ListDiff|StringSplit|UnicodeDecode"
    r"|RaggedRange|(Dense)?Bincount)(V\d)?"
)


def outline(config: Config) -> tuple[Signature, bool]:
    """
    A SavedModel's signature, and whether it is free of operators with varying rows. If such rows happened to
    add up to a batch's, one request would get another's.
    """
    graph, found = _find_signature(config, Parameters(config))
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return _signature_of(found), not any(_VARYING_ROWS.fullmatch(node.op) for body in bodies for node in body)


class Session:
    def __init__(self, config: Config, kind: str, device: int) -> None:
        parameters = Parameters(config)
        options = _options(parameters, kind, device)
        for library in config.get("model_operations", {}).get("op_library_filename", ()):
            tf.load_op_library(library)
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=options)
        with self._session.graph.as_default():
            if config["platform"] == GRAPHDEF:
                self._load_graph(config)
            else:
                self._load_saved_model(config, parameters)
        check_types(config, self.signature)
        check_shapes(config, self.signature)
        if file := parameters.texts.get("TF_INIT_OPS_FILE"):
            self._initialize(file)

    def run(self, inputs: Mapping[str, Any], outputs: Collection[str]) -> dict[str, Any]:
        feeds = {self._inputs[name]: value for name, value in inputs.items()}
        try:
            return dict(self._session.run({name: self._outputs[name] for name in outputs}, feeds))
        except (tf.errors.OpError, ValueError) as raised:
            raise TritonModelException(f"TensorFlow execute failure: {_summary(raised)}") from None

    def _load_saved_model(self, config: Config, parameters: Parameters) -> None:
        _, found = _find_signature(config, parameters)
        self.signature = _signature_of(found)
        for side, specs in self.signature.sides():
            check_names(config, side, specs)
        check_all_given(config, sorted(found.inputs.keys() - dict(claims(config, "input")).keys()))
        path = _saved_model_folder(config)
        try:
            SavedModelLoader(path).load(self._session, _tags(parameters), clear_devices=True)
        except (tf.errors.OpError, ValueError) as raised:
            raise TritonModelException(
                f"failed to load '{path}': {_summary(raised)}\nIt needs its variables/ folder, and the library "
                "of each custom operator in 'model_operations'."
            ) from None
        self._inputs = {name: info.name for name, info in found.inputs.items()}
        self._outputs = {name: info.name for name, info in found.outputs.items()}

    def _load_graph(self, config: Config) -> None:
        if not config["input"] or not config["output"]:
            raise TritonModelException(
                "a GraphDef does not say which tensors to serve. List each 'input' and 'output' in config.pbtxt."
            )
        path = model_path(config)
        try:
            with open(path, "rb") as file:
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
        except Exception as raised:  # Protobuf's, TensorFlow's or the file system's.
            raise TritonModelException(
                f"failed to load '{path}': {_summary(raised)}\nIt must be a binary GraphDef."
            ) from None
        self._inputs, self._outputs = (
            {name: self._tensor(side, name) for name, _ in claims(config, side)}
            for side in ("input", "output")
        )
        self.signature = Signature(
            *(
                {name: _spec(tensor.dtype, tensor.shape) for name, tensor in tensors.items()}
                for tensors in (self._inputs, self._outputs)
            )
        )

    def _tensor(self, side: str, name: str) -> Any:
        try:
            return self._session.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, ValueError):
            raise TritonModelException(
                f"unexpected inference {side} '{name}': the graph has no such node. Rename it in config.pbtxt."
            ) from None

    def _initialize(self, name: str) -> None:
        path = os.path.join(get_model_dir(), name)
        if not os.path.exists(path):
            path = os.path.join(os.path.dirname(get_model_dir()), name)
        try:
            with open(path, "rb") as file:
                self._session.run(json.load(file)["init_ops"])
        except (OSError, ValueError, KeyError, TypeError, tf.errors.OpError) as raised:
            raise TritonModelException(
                f"cannot run the TF_INIT_OPS_FILE '{path}': {_summary(raised)}\nIt must name operations of the "
                'graph, as in {"init_ops": ["init"]}.'
            ) from None


def _options(parameters: Parameters, kind: str, device: int) -> Any:
    options = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=parameters.threads("TF_NUM_INTRA_THREADS") or parameters.share_of(0),
        inter_op_parallelism_threads=parameters.threads("TF_NUM_INTER_THREADS") or parameters.share_of(0),
        use_per_session_threads=parameters.boolean("TF_USE_PER_SESSION_THREADS", False),
        allow_soft_placement=True,
    )
    options.gpu_options.allow_growth = True
    if kind == "CPU":
        options.device_count["GPU"] = 0
    elif kind == "GPU":
        if not tf.config.list_physical_devices("GPU"):
            # The server knows the first words: see GPU_UNUSABLE.
            raise TritonModelException(
                f"the GPU cannot be used, because TensorFlow {tf.__version__} finds no CUDA here. Install "
                "tensorflow[and-cuda], or give the model an instance_group of KIND_CPU."
            )
        options.gpu_options.visible_device_list = str(device)
    return options


def _tags(parameters: Parameters) -> list[str]:
    return [tag.strip() for tag in (parameters.texts.get("TF_GRAPH_TAG") or "serve").split(",")]


def _saved_model_folder(config: Config) -> str:
    return model_path(config).removesuffix("/saved_model.pb")


def _find_signature(config: Config, parameters: Parameters) -> tuple[Any, Any]:
    """The GraphDef, and the SignatureDef."""
    path = _saved_model_folder(config)
    try:
        graphs = parse_saved_model(path).meta_graphs
    except (OSError, tf.errors.OpError) as raised:
        raise TritonModelException(
            f"failed to load '{path}': {_summary(raised)}\nIt must be a folder with saved_model.pb, as "
            "tf.saved_model.save or Keras's model.export writes it."
        ) from None
    tags = _tags(parameters)
    graph = next((each for each in graphs if set(each.meta_info_def.tags) == set(tags)), None)
    if graph is None:
        known = ", ".join(f"'{','.join(each.meta_info_def.tags)}'" for each in graphs)
        raise TritonModelException(
            f"'{path}' has no graph with the tag '{','.join(tags)}'. Set TF_GRAPH_TAG to one of: {known}."
        )
    names = sorted(name for name in graph.signature_def if not name.startswith("__saved_model_"))
    name = parameters.texts.get("TF_SIGNATURE_DEF") or (names[0] if len(names) == 1 else _DEFAULT_SIGNATURE)
    if name not in names:
        remedy = (
            f"Set TF_SIGNATURE_DEF to one of: {', '.join(names)}" if names else "Save it with `signatures`"
        )
        raise TritonModelException(f"'{path}' has no signature '{name}'. {remedy}.")
    return graph.graph_def, graph.signature_def[name]


def _signature_of(found: Any) -> Signature:
    return Signature(
        *(
            {name: _spec_of_info(side[name]) for name in sorted(side)}
            for side in (found.inputs, found.outputs)
        )
    )


def _spec_of_info(info: Any) -> TensorSpec:
    if not info.name:
        return TensorSpec("of a sparse or ragged tensor", None)
    return _spec(tf.as_dtype(info.dtype), tf.TensorShape(info.tensor_shape))


def _spec(dtype: Any, shape: Any) -> TensorSpec:
    sizes = None if shape.rank is None else [-1 if size is None else size for size in shape.as_list()]
    name = dtype.base_dtype.name
    # NumPy, through which tensors pass, has no BF16.
    return TensorSpec(name if name == "bfloat16" else data_type_of(name), sizes)


def _summary(raised: Exception) -> str:
    """Without the stack of the code that built the graph."""
    if not isinstance(raised, tf.errors.OpError):
        return str(raised)
    return str((raised.__context__ if isinstance(raised.__context__, tf.errors.OpError) else raised).message)
