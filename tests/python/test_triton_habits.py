"""Small things that clients and scripts written for Triton rely on, and two that differ on purpose."""

import json

import pytest
import tritonclient.grpc as grpcclient

from kit.flags import EXPLICIT
from kit.repository import config
from kit.rig import Rig
from kit.rig_models import RECORDER

FAILING = """
class TritonPythonModel:
    def initialize(self, args):
        self.family = pb.MetricFamily("sizes", "Sizes", pb.MetricFamily.HISTOGRAM)
        self.family.Metric({"zone": "z", "area": "a"}, [1]).observe(1)

    def execute(self, requests):
        raise ValueError("no")
"""
PORT = {"data_type": "TYPE_INT32", "dims": [-1, -1]}
CONFIG = json.dumps(
    {"backend": "python", "input": [{"name": "X", **PORT}], "output": [{"name": "Y", **PORT}]}
)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("habits")) as rig:
        yield rig.start(EXPLICIT)


def send(rig, name, path):
    with grpcclient.InferenceServerClient(rig.server.grpc) as client:
        client.load_model(name, config=CONFIG, files={f"file:{path}": rig.source(RECORDER).encode()})


def test_labels_are_sorted_by_name_but_for_a_bucket_edge(rig):
    rig.deploy("m", config(), FAILING)
    assert rig.infer("m").failed("INTERNAL")
    lines = rig.metrics().splitlines()
    assert 'sizes_bucket{area="a",zone="z",le="1"} 1' in lines
    assert 'nv_inference_request_failure{model="m",reason="BACKEND",version="1"} 1' in lines


def test_a_sent_file_with_a_leading_slash_lands_in_the_model_folder(rig):
    send(rig, "sent", "/1/model.py")
    assert rig.infer("sent", 3).y == 3


@pytest.mark.beyond("Triton starts its stub through a shell")
def test_a_name_with_shell_characters_is_only_a_name(rig):
    name = """a b;c|d&$e`f`(g)<h>'i'"j"*"""
    send(rig, name, "1/model.py")
    assert rig.infer(name, 3).y == 3


@pytest.mark.beyond("Triton counts the hand-over to an idle instance as waiting")
def test_a_request_that_never_waits_cannot_time_out(rig):
    policy = "default_queue_policy { default_timeout_microseconds: 1000000 allow_timeout_override: true }"
    rig.deploy("idle", config(f"dynamic_batching {{ {policy} }}"))
    assert rig.infer("idle", 3, timeout=5).y == 3
