"""The fixtures that test files share, and what the marks mean on the reference."""

import socket

import pytest
import tritonclient.grpc as grpcclient

from kit.flags import IS_REFERENCE
from kit.lab import Lab
from kit.rpc import grpc_stub
from kit.server import HOST, Server


def pytest_collection_modifyitems(items):
    if not IS_REFERENCE:
        return
    for item in items:
        if mark := item.get_closest_marker("beyond"):
            item.add_marker(pytest.mark.xfail(reason=mark.args[0]))
        if item.get_closest_marker("onnx"):
            item.add_marker(pytest.mark.skip(reason="the reference has no ONNX Runtime backend"))


@pytest.fixture
def repository(tmp_path):
    path = tmp_path / "models"
    path.mkdir()
    return path


@pytest.fixture
def serve(repository):
    """serve(*flags) starts a server on `repository`; it is ended when the test ends."""
    servers = []

    def start(*flags, probe="ready", env=None):
        servers.append(Server(repository, *flags, env=env))
        return servers[-1].wait(probe) if probe else servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def only_loopback(monkeypatch):
    """A release of a library that starts to call home is stopped, and fails the test."""
    others, resolve = [], socket.getaddrinfo

    def resolve_loopback(host, *args, **kwargs):
        if host in (HOST, HOST.encode()):
            return resolve(host, *args, **kwargs)
        others.append(host)
        raise socket.gaierror(f"the tests do not reach {host}")

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    yield
    assert others == []


@pytest.fixture
def lab(repository):
    return Lab(repository)


@pytest.fixture
def rig(started):
    """The Rig that the module's `started` fixture gives, cleared of what earlier tests left."""
    return started.reset()


@pytest.fixture
def stub(server):
    """A gRPC stub for the module's `server` fixture."""
    with grpc_stub(server) as stub:
        yield stub


@pytest.fixture
def client(server):
    """tritonclient over gRPC, for the module's `server` fixture."""
    with grpcclient.InferenceServerClient(server.grpc) as client:
        yield client
