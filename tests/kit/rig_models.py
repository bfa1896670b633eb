"""The sources of the models that a Rig runs."""

# Placed at the top of every model.py, after a line that defines SHARED.
PRELUDE = """
import asyncio, json, os, threading, time
import numpy as np
import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def array(request, name="X"):
    return pb.get_input_tensor_by_name(request, name).as_numpy()

def number(request, name="X"):
    return array(request, name).flat[0].item()

def tensor(name, value):
    return pb.Tensor(name, np.array([[value]], np.int32) if isinstance(value, int) else value)

def reply(**outputs):
    return pb.InferenceResponse([tensor(name, value) for name, value in outputs.items()])

def refuse(message, *code):
    return pb.InferenceResponse(error=pb.TritonError(message, *code))

def call(model, x, outputs=("Y",), **options):
    return pb.InferenceRequest(
        model_name=model, inputs=[tensor("X", x)], requested_output_names=list(outputs), **options)

def result(response, name="Y"):
    return pb.get_output_tensor_by_name(response, name).as_numpy().flat[0].item()

def raised(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__

def note(journal, entry):
    with open(f"{SHARED}/{journal}.journal", "a") as file:
        file.write(json.dumps(entry, default=lambda raw: raw.decode()) + "\\n")

def closed(model, value):
    return os.path.exists(f"{SHARED}/{model}-{value}.gate")

def wait_for(condition):
    deadline = time.monotonic() + 40
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()

def pause(model, value):
    wait_for(lambda: not closed(model, value))
"""

# Journals each batch, stops at the gate of each value in it, then answers Y = X * times + plus.
# A request whose first value is negative gets an INVALID_ARG error.
RECORDER = """
class TritonPythonModel:
    def initialize(self, args):
        self.name, self.instance = args["model_name"], args["model_instance_name"]
        given = json.loads(args["model_config"])["parameters"]
        self.times, self.plus = (
            int(given[key]["string_value"]) if key in given else default
            for key, default in (("times", 1), ("plus", 0)))

    def execute(self, requests):
        note(self.name, {
            "instance": self.instance,
            "pid": os.getpid(),
            "values": [number(r) for r in requests],
            "inputs": [{t.name(): t.as_numpy().tolist() for t in r.inputs()} for r in requests],
            "ids": [r.request_id() for r in requests],
            "sequences": [r.correlation_id() for r in requests],
            "flags": [r.flags() for r in requests],
            "parameters": [json.loads(r.parameters()) for r in requests],
        })
        for request in requests:
            pause(self.name, number(request))
        return [
            refuse("negative value", pb.TritonError.INVALID_ARG) if number(r) < 0
            else reply(Y=array(r) * self.times + self.plus)
            for r in requests
        ]
"""

# Runs whatever body the test last gave to Rig.script(), so that one loaded model serves many tests.
SCRIPTED = """
class TritonPythonModel:
    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        scope = dict(globals())
        with open(f"{SHARED}/{self.args['model_name']}.script", encoding="utf-8") as file:
            exec(file.read(), scope)
        return scope["body"](self, requests, requests[0])
"""

# Decoupled: for X = n it sends 0, 1, ... n - 1 from a thread, then the final flag alone.
# It stops at gate i before it sends i, and journals a cancellation that it sees there.
COUNTER = """
class TritonPythonModel:
    def initialize(self, args):
        self.name = args["model_name"]

    def execute(self, requests):
        for request in requests:
            arguments = (request.get_response_sender(), number(request))
            threading.Thread(target=self.count, args=arguments, daemon=True).start()

    def count(self, sender, n):
        for i in range(n):
            wait_for(lambda: not closed(self.name, i) or sender.is_cancelled())
            if sender.is_cancelled():
                note(self.name, "cancelled")
                break
            sender.send(reply(Y=i))
        sender.send(flags=FINAL)
"""
