"""`despina record` in front of a server whose gRPC port has TLS."""

import signal
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from kit import command, models
from kit.calls import Stream, message
from kit.certificates import identity
from kit.recordings import Proxy, answers, assert_holds_traffic, recorded, send_traffic, write_models
from kit.rest import events, get, infer, ok, post, tensor
from kit.rpc import grpc_stub
from kit.server import running
from kit.shared_memory import in_region


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    cert, key = identity(tmp_path_factory.mktemp("tls"), "upstream")
    tls = "--grpc-use-ssl=true", f"--grpc-server-cert={cert}", f"--grpc-server-key={key}"
    with running(tmp_path_factory, [write_models, models.shout], *tls) as server:
        yield SimpleNamespace(server=server, cert=cert)


@pytest.fixture
def proxy(upstream, tmp_path):
    server, trust = upstream.server, f"--upstream-root-cert={upstream.cert}"
    with Proxy(tmp_path / "traffic.rec", server.http, f"grpcs://{server.grpc}", trust) as proxy:
        yield proxy


def words(text):
    return {"text_input": np.array([text.encode()], object)}


def test_tritonclient_is_recorded_on_both_protocols(proxy):
    send_traffic(proxy)
    assert ok(get(proxy, "/v2/models/scale"))["name"] == "scale"
    summary = proxy.stop()
    assert "recorded 20 requests" in summary and "10 to 'total'" in summary and "left out" not in summary
    assert_holds_traffic(proxy.path)


def test_generate_is_recorded_and_what_would_be_a_guess_is_counted(proxy):
    key = {"Authorization": "Bearer hush-0123456789"}
    ok(post(proxy, "/v2/models/shout/generate", {"text_input": "hé", "weights": [1, 2.5]}, headers=key))
    assert len(events(post(proxy, "/v2/models/words/generate_stream", {"text_input": "a b boom"}))) == 3
    infer(proxy, "scale", {"name": "X", "datatype": "FP32", "shape": [1], "parameters": in_region("none", 4)})
    assert infer(proxy, "none", tensor("X", "FP32", [1])).status_code == 404
    with grpc_stub(proxy) as stub:
        assert len(list(stub.ModelStreamInfer(iter([message("words", words(w)) for w in "cd"])))) == 2
    summary = proxy.stop()
    for line in ("1 left out: in shared memory", "1 left out: refused", "2 left out: on a stream"):
        assert line in summary
    shout, stream = recorded(proxy.path)
    assert shout["inputs"] == {"text_input": ["hé"], "weights": [1, 2.5]}
    assert shout["responses"][0]["outputs"] == {"text_output": ["HÉ"], "given": ["{}"], "doubled": [2, 5]}
    assert [r["outputs"] or r["error"]["message"] for r in stream["responses"]] == [
        {"text_output": ["a"]},
        {"text_output": ["b"]},
        "went boom",
    ]
    assert b"hush" not in proxy.path.read_bytes()


def test_a_stop_lets_an_open_stream_finish_what_it_has_sent(proxy, tmp_path):
    with grpc_stub(proxy) as stub:
        stream = Stream(stub).send("words", words(f"a @{tmp_path / 'gate'} b"))
        stream.next()
        proxy.process.send_signal(signal.SIGTERM)
        proxy.wait_for("finishing")
        (tmp_path / "gate").touch()
        assert stream.until_final()[0]["text_output"] == [b"b"]
        proxy.finish()
        assert stream.finish() == [] and stream._call.code() == grpc.StatusCode.UNAVAILABLE
    [request] = recorded(proxy.path)
    assert answers(request, "text_output") == [["a"], ["b"]] and not request["cancelled"]


def test_an_upstream_that_is_not_trusted_is_not_used(upstream, tmp_path):
    server = upstream.server
    with Proxy(tmp_path / "a.rec", server.http, f"grpcs://{server.grpc}") as proxy, grpc_stub(proxy) as stub:
        with pytest.raises(grpc.RpcError, match=r"self.signed certificate"):
            stub.ModelInfer(message("words", words("a")))
        assert "recorded no request" in proxy.stop()
    assert not proxy.path.exists()


def test_a_port_in_use_leaves_no_file(upstream, tmp_path):
    taken = upstream.server.http.split(":")[1]
    flags = f"--http-upstream={upstream.server.grpc}", f"--http-port={taken}"
    assert "--http-port" in command.finish(command.start("record", tmp_path / "a.rec", *flags), 1)
    assert list(tmp_path.iterdir()) == []


def test_an_authority_that_is_not_in_pem_is_named_at_the_start(upstream, tmp_path):
    (tmp_path / "ca.der").write_bytes(b"\x30\x82\x01\x00")
    flags = f"--grpc-upstream=grpcs://{upstream.server.grpc}", f"--upstream-root-cert={tmp_path / 'ca.der'}"
    said = command.finish(command.start("record", tmp_path / "a.rec", "--grpc-port=0", *flags), 1)
    assert "--upstream-root-cert is not a PEM file" in said


def test_a_key_given_as_the_authority_is_named_at_the_start(upstream, tmp_path):
    (tmp_path / "ca.key").write_text("-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n")
    flags = f"--grpc-upstream=grpcs://{upstream.server.grpc}", f"--upstream-root-cert={tmp_path / 'ca.key'}"
    said = command.finish(command.start("record", tmp_path / "a.rec", "--grpc-port=0", *flags), 1)
    assert "--upstream-root-cert holds no certificate" in said
