"""KServe's own Triton runtime probes only the port, so the image opens it only when the models serve."""

import re
import socket

import pytest

from kit.lab import ask, ask_grpc
from kit.server import CHECKOUT, HOST, Server


def accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, int(address.split(":")[1]))) == 0


@pytest.fixture
def tritonserver(lab, tmp_path):
    """The image's launcher, with this checkout's paths for the image's, and without tini."""
    script = (CHECKOUT / "deploy/launch.sh").read_text().replace("tini -s -- ", "")
    script = script.replace("/opt/despina", str(CHECKOUT)).replace("/mnt/models", str(lab.repository))
    (tmp_path / "tritonserver").write_text(script)
    (tmp_path / "empty").mkdir()
    lab.model("m")
    lab.hold("m", "initialize")
    return lambda flags: Server(tmp_path / "empty", command=f"sh {tmp_path}/tritonserver {flags}")


def test_under_kserves_arguments_the_ports_open_when_the_models_serve(lab, tritonserver):
    with tritonserver(f"--model-store={lab.repository} --allow-grpc=true --allow-http=true") as server:
        lab.wait("initialize")
        assert not accepts(server.http) and not accepts(server.grpc)
        lab.release("m", "initialize")
        assert ask(server.wait("live"), "m") == ask_grpc(server.wait(), "m") == 1
        assert server.stop() == 0


def test_under_other_arguments_the_server_is_live_while_they_load(lab, tritonserver):
    with tritonserver(f"--model-repository={lab.repository}") as server:
        lab.wait("initialize")
        assert accepts(server.http) and accepts(server.grpc)


def test_our_own_runtime_asks_its_http_port_whether_it_is_ready():
    runtime = (CHECKOUT / "deploy/kserve-runtime.yaml").read_text()
    probe = re.search(r"readinessProbe:\s+httpGet: { path: /v2/health/ready, port: (\d+) }", runtime)
    assert f"--http-port={probe[1]}\n" in runtime
