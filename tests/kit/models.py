"""Small Python models for the protocol tests. Each function writes one to a repository."""

import textwrap

from kit.repository import write_model
from kit.samples import SAMPLES


def model_source(body: str, setup: str = "pass") -> str:
    """A model.py that runs `body` once for each `request` and responds with what it returns."""
    return "\n".join(
        [
            "import json, time",
            "import numpy as np",
            "import triton_python_backend_utils as pb",
            "def value(request, name, default=None):",
            "    tensor = pb.get_input_tensor_by_name(request, name)",
            "    return default if tensor is None else tensor.as_numpy()",
            "def reply(**arrays):",
            "    return pb.InferenceResponse([pb.Tensor(k, v) for k, v in arrays.items()])",
            "def text(string):",
            "    return np.array([string.encode()], object)",
            "class TritonPythonModel:",
            "    def initialize(self, args):",
            textwrap.indent(textwrap.dedent(setup), " " * 8),
            "    def execute(self, requests):",
            "        responses = [self.answer(request) for request in requests]",
            "        return None if responses[0] is None else responses",
            "    def answer(self, request):",
            textwrap.indent(textwrap.dedent(body), " " * 8),
            "",
        ]
    )


COPY = model_source('return reply(Y=value(request, "X"))')
COPY_CONFIG = """
backend: "python"
input { name: "X" data_type: TYPE_INT32 dims: -1 }
output { name: "Y" data_type: TYPE_INT32 dims: -1 }
"""


def echo(repository):
    """Copies each IN_<datatype> that it is given to OUT_<datatype>."""
    config = 'backend: "python"\n'
    for datatype in [*SAMPLES, "BF16"]:
        tensor = f"data_type: TYPE_{datatype.replace('BYTES', 'STRING')} dims: -1"
        config += f'input {{ name: "IN_{datatype}" {tensor} optional: true }}\n'
        config += f'output {{ name: "OUT_{datatype}" {tensor} }}\n'
    body = """
        outputs = []
        for tensor in request.inputs():
            name = "OUT_" + tensor.name()[3:]
            if name == "OUT_BF16":
                outputs.append(pb.Tensor.from_dlpack(name, tensor.to_dlpack()))
            else:
                outputs.append(pb.Tensor(name, tensor.as_numpy()))
        return pb.InferenceResponse(outputs)
    """
    write_model(repository, "echo", config, model_source(body))


def addsub(repository):
    """Batches of up to four rows of two integers."""
    config = """
        backend: "python"
        max_batch_size: 4
        input { name: "LEFT" data_type: TYPE_INT32 dims: 2 }
        input { name: "RIGHT" data_type: TYPE_INT32 dims: 2 }
        output { name: "SUM" data_type: TYPE_INT32 dims: 2 }
        output { name: "DIFF" data_type: TYPE_INT32 dims: 2 }
    """
    body = """
        left, right = value(request, "LEFT"), value(request, "RIGHT")
        return reply(SUM=left + right, DIFF=left - right)
    """
    write_model(repository, "addsub", config, model_source(body))


def versioned(repository):
    """Has versions 1, 2 and 10, and serves the last two. Y is X plus the version."""
    config = COPY_CONFIG + "version_policy { latest { num_versions: 2 } }"
    source = model_source(
        'return reply(Y=value(request, "X") + np.int32(self.version))',
        setup='self.version = int(args["model_version"])',
    )
    for version in (1, 2, 10):
        write_model(repository, "versioned", config, source, version)


def mirror(repository):
    """SEEN describes the request. The parameters `sleep`, `fail` and `crash` steer the model."""
    config = """
        backend: "python"
        input { name: "X" data_type: TYPE_INT32 dims: -1 }
        input { name: "FLAT" data_type: TYPE_INT32 dims: 6 reshape { shape: [2, 3] } optional: true }
        output { name: "SEEN" data_type: TYPE_STRING dims: 1 }
        output { name: "TURNED" data_type: TYPE_INT32 dims: 6 reshape { shape: [3, 2] } }
    """
    body = """
        parameters = json.loads(request.parameters())
        time.sleep(parameters.get("sleep", 0))
        if "crash" in parameters:
            raise ValueError(parameters["crash"])
        if "fail" in parameters:
            code = getattr(pb.TritonError, parameters["fail"])
            return pb.InferenceResponse(error=pb.TritonError('on "purpose"', code))
        seen = {
            "id": request.request_id(),
            "parameters": parameters,
            "shapes": {t.name(): list(t.as_numpy().shape) for t in request.inputs()},
            "outputs": sorted(request.requested_output_names()),
        }
        flat = value(request, "FLAT")
        turned = {} if flat is None else {"TURNED": np.ascontiguousarray(flat.T)}
        return reply(SEEN=text(json.dumps(seen)), **turned)
    """
    write_model(repository, "mirror", config, model_source(body))


def scores(repository):
    """Copies rows of four scores. The label file names only the first three."""
    config = """
        backend: "python"
        max_batch_size: 4
        input { name: "X" data_type: TYPE_FP32 dims: 4 }
        output { name: "Y" data_type: TYPE_FP32 dims: 4 label_filename: "moons.txt" }
    """
    write_model(repository, "scores", config, COPY)
    (repository / "scores" / "moons.txt").write_text("naiad\nthalassa\ngalatea\n")


def shout(repository):
    """A text model: repeats its input in capitals, `times` times, and reports its parameters."""
    config = """
        backend: "python"
        input { name: "text_input" data_type: TYPE_STRING dims: 1 }
        input { name: "times" data_type: TYPE_INT32 dims: 1 optional: true }
        input { name: "weights" data_type: TYPE_FP32 dims: -1 optional: true }
        output { name: "text_output" data_type: TYPE_STRING dims: 1 }
        output { name: "given" data_type: TYPE_STRING dims: 1 }
        output { name: "doubled" data_type: TYPE_FP32 dims: -1 }
    """
    body = """
        line = value(request, "text_input")[0].decode().upper() * int(value(request, "times", [1])[0])
        weights = value(request, "weights")
        doubled = {} if weights is None else {"doubled": weights * 2}
        return reply(text_output=text(line), given=text(request.parameters()), **doubled)
    """
    write_model(repository, "shout", config, model_source(body))


def words(repository):
    """Decoupled: one response a word. It fails at "boom" and waits at "@<file>" for that file."""
    config = """
        backend: "python"
        model_transaction_policy { decoupled: true }
        input { name: "text_input" data_type: TYPE_STRING dims: 1 }
        output { name: "text_output" data_type: TYPE_STRING dims: 1 }
    """
    body = """
        import os
        sender, final = request.get_response_sender(), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        for word in value(request, "text_input")[0].decode().split():
            if word == "boom":
                sender.send(pb.InferenceResponse(error=pb.TritonError("went boom")), flags=final)
                return None
            if word.startswith("@"):
                while not os.path.exists(word[1:]):
                    time.sleep(0.02)
            else:
                sender.send(reply(text_output=text(word)))
        sender.send(flags=final)
    """
    write_model(repository, "words", config, model_source(body))
