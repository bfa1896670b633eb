"""The kit of the lifecycle tests: a model that journals its own life and stops at gates, and its callers."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path

import numpy as np
import requests
import tritonclient.grpc as grpcclient

from kit.repository import instances, scheduling, step, write_model
from kit.rest import CLOSE, infer, ok, tensor
from kit.rpc import grpc_input
from kit.waiting import PATIENCE, until

TENSORS = """
input { name: "X" data_type: TYPE_INT32 dims: 1 }
output { name: "Y" data_type: TYPE_INT32 dims: 1 }
"""

PROBE = '''
import json, os, time, uuid
import numpy as np
import triton_python_backend_utils as pb_utils


class Probe:
    """Answers Y = X + ADD + the parameter "add". Subclasses fill in the on_* hooks."""

    def note(self, event, **more):
        entry = dict(event=event, model=self.name, version=self.version, life=self.life, pid=os.getpid())
        fd = os.open(f"{LAB}/journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(fd, (json.dumps({**entry, **more}) + "\\n").encode())
        os.close(fd)

    def gate(self, stage):
        while os.path.exists(f"{LAB}/hold-{self.name}-{stage}"):
            time.sleep(0.01)

    def ticket(self):
        """1 for the first caller in any process, 2 for the second, and so on."""
        for number in range(1, 1000):
            try:
                os.mkdir(f"{LAB}/ticket-{self.name}-{number}")
                return number
            except FileExistsError:
                pass

    def reply(self, y):
        return pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.asarray(y, np.int32))])

    def initialize(self, args):
        self.name, self.version, self.life = args["model_name"], args["model_version"], uuid.uuid4().hex
        parameters = json.loads(args["model_config"]).get("parameters", {})
        self.add = ADD + int(parameters.get("add", {}).get("string_value", 0))
        self.note("initialize")
        self.gate("initialize")
        self.on_initialize()
        self.note("initialized")

    def execute(self, requests):
        inputs = [pb_utils.get_input_tensor_by_name(r, "X").as_numpy() for r in requests]
        xs = [int(x.flat[0]) for x in inputs]
        self.note("execute", xs=xs)
        self.gate("execute")
        responses = self.on_execute(requests, inputs)
        self.note("executed", xs=xs)
        return responses

    def finalize(self):
        self.note("finalize")
        self.gate("finalize")
        self.on_finalize()
        self.note("finalized")

    def on_initialize(self):
        pass

    def on_execute(self, requests, inputs):
        return [self.reply(x + self.add) for x in inputs]

    def on_finalize(self):
        pass


class TritonPythonModel(Probe):
    pass
'''


class Lab:
    """Writes probe models, works their gates and reads their journal."""

    def __init__(self, repository: Path) -> None:
        self.repository = repository
        self.folder = repository.parent / "lab"
        self.folder.mkdir()
        (self.folder / "journal").touch()

    def source(self, add: int = 1, hooks: str = "") -> str:
        body = textwrap.indent(textwrap.dedent(hooks), "    ")
        return f"LAB = {str(self.folder)!r}\nADD = {add}\n{PROBE}{body}"

    def configure(self, name, config="", count=1, group="", into=None) -> None:
        """Replaces config.pbtxt in one step, so that a polling server never reads half of it."""
        self.put(
            f"{name}/config.pbtxt", f'backend: "python"{TENSORS}{instances(count, group)}\n{config}\n', into
        )

    def program(self, name, add=1, hooks="", version=1, into=None) -> None:
        self.put(f"{name}/{version}/model.py", self.source(add, hooks), into)

    def put(self, relative: str, text: str, into: Path | None = None) -> None:
        target = (into or self.repository) / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").replace(target)

    def model(self, name, add=1, hooks="", config="", count=1, group="", into=None) -> None:
        self.program(name, add, hooks, into=into)
        self.configure(name, config, count, group, into)

    def ensemble(self, name: str, *members: str) -> None:
        """A chain: each member's Y is the next member's X."""
        wires = ["X", *(f"wire{i}" for i in range(len(members) - 1)), "Y"]
        steps = map(step, members, wires, wires[1:])
        write_model(self.repository, name, f'platform: "ensemble"{TENSORS}{scheduling(*steps)}')

    def forbid_bytecode(self, name, version=1, into=None) -> None:
        """A plain file in the way of __pycache__, so that running the model changes nothing."""
        self.put(f"{name}/{version}/__pycache__", "", into)

    def hold(self, name: str, stage: str) -> None:
        (self.folder / f"hold-{name}-{stage}").touch()

    def release(self, name: str, stage: str) -> None:
        (self.folder / f"hold-{name}-{stage}").unlink()

    def events(self, event: str | None = None, name: str | None = None) -> list[dict]:
        entries = map(json.loads, (self.folder / "journal").read_text().split("\n")[:-1])
        return [e for e in entries if event in (None, e["event"]) and name in (None, e["model"])]

    def wait(self, event: str, name: str | None = None, count: int = 1, timeout: float = PATIENCE):
        until(lambda: len(self.events(event, name)) >= count, timeout, f"{count} x {event} of {name}")
        return self.events(event, name)

    def executed(self, name: str | None = None) -> list[int]:
        """Every X that reached execute, in order."""
        return [x for entry in self.events("execute", name) for x in entry["xs"]]

    def assert_orderly(self, name: str | None = None) -> None:
        """Each instance that came up was finalized once, after its last execute had returned."""
        lives: dict[str, list[str]] = {}
        for entry in self.events(name=name):
            lives.setdefault(entry["life"], []).append(entry["event"])
        lives = {life: story for life, story in lives.items() if "initialized" in story}
        assert lives
        for story in lives.values():
            assert story.count("finalize") == story.count("finalized") == 1, story[-6:]
            before = story[: story.index("finalize")]
            assert before.count("executed") == story.count("execute"), story[-6:]


def post_x(server, name, x=0, version=None, shape=(1,), timeout=PATIENCE, **parameters) -> requests.Response:
    path = name if version is None else f"{name}/versions/{version}"
    fields = {"parameters": parameters} if parameters else {}
    return infer(server, path, tensor("X", "INT32", [x], shape), headers=CLOSE, timeout=timeout, **fields)


def value(response: requests.Response) -> int:
    return ok(response)["outputs"][0]["data"][0]


def ask(server, name, x=0, **options) -> int:
    return value(post_x(server, name, x, **options))


def grpc_x(x: int) -> list[grpcclient.InferInput]:
    return [grpc_input("X", np.array([x], np.int32))]


def ask_grpc(server, name, x=0) -> int:
    with grpcclient.InferenceServerClient(server.grpc) as client:
        return int(client.infer(name, grpc_x(x), client_timeout=PATIENCE).as_numpy("Y").flat[0])
