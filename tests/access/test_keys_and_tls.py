"""Keys and TLS as real clients meet them, on one server that has both."""

import json
import re
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import openai
import pytest
import requests
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from kit.certificates import identity
from kit.command import run_printed_curl, serving
from kit.flags import EXPLICIT, LOAD_ALL, NO_AUTO_COMPLETE
from kit.models import model_source
from kit.repository import port, write_model
from kit.rpc import grpc_input
from kit.server import Server, exit_status
from kit.waiting import PATIENCE, until

KEY, FILE_KEY, ADMIN = (f"{role}-0123456789abcdef" for role in ("env", "file", "admin"))
CONFIG = f'backend: "python" {port("input", "X")} {port("output", "SEEN", data_type="STRING")}'
TELLS_ALL = model_source("""
    import os
    return reply(SEEN=text(json.dumps([json.loads(request.parameters()), dict(os.environ)])))
""")


def tls_flags(protocol, cert, key):
    return f"--{protocol}-server-cert={cert}", f"--{protocol}-server-key={key}"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def status(url, root, **options):
    """None if there is no answer."""
    try:
        return requests.get(url, verify=root, timeout=PATIENCE, **options).status_code
    except requests.ConnectionError:
        return None


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    write_model(folder / "models", "m", CONFIG, TELLS_ALL)
    cert, key = identity(folder, "server")
    (folder / "keys").write_text(f"\ufeff{FILE_KEY}\r\n")
    flags = [
        *LOAD_ALL,
        NO_AUTO_COMPLETE,
        "--log-verbose=1",
        "--log-access",
        "--grpc-use-ssl",
        f"--api-key-file={folder}/keys",
    ]
    for protocol in ("http", "grpc"):
        flags += [*tls_flags(protocol, cert, key), f"--{protocol}-header-forward-pattern=.*"]
    with Server(
        folder / "models", *flags, env={"DESPINA_API_KEY": KEY, "DESPINA_ADMIN_KEY": ADMIN}
    ) as server:
        url = f"https://{server.http}"
        until(lambda: status(f"{url}/v2/health/ready", cert) == 200, what="readiness over TLS")
        yield SimpleNamespace(server=server, url=url, cert=cert, folder=folder)
        assert server.stop() == 0
        assert "0123456789abcdef" not in server.log()


def grpc_client(site):
    return grpcclient.InferenceServerClient(site.server.grpc, ssl=True, root_certificates=site.cert)


def test_a_model_sees_no_key_in_its_parameters_or_its_environment(site):
    headers = {**bearer(KEY), "tenant": "acme"}
    answer = requests.post(
        f"{site.url}/v2/models/m/generate", json={"X": 1}, headers=headers, verify=site.cert
    )
    with grpc_client(site) as client:
        result = client.infer("m", [grpc_input("X", np.ones(1, np.int32))], headers=headers)
    for seen in (answer.json()["SEEN"], result.as_numpy("SEEN")[0].decode()):
        parameters, environment = json.loads(seen)
        assert parameters["tenant"] == "acme" and "PATH" in environment
        assert "0123456789abcdef" not in seen


def test_tritonclient_gets_the_statuses_of_grpc(site):
    with grpc_client(site) as client:
        assert client.is_model_ready("m")
        for headers, code in [
            ({}, grpc.StatusCode.UNAUTHENTICATED),
            (bearer(KEY), grpc.StatusCode.PERMISSION_DENIED),
        ]:
            with pytest.raises(InferenceServerException) as refusal:
                client.unload_model("m", headers=headers)
            assert refusal.value.status() == str(code)
        assert client.get_model_repository_index(headers=bearer(ADMIN)).models[0].state == "READY"


def test_the_openai_client_sends_its_key_as_it_is(site):
    def models(key):
        trusting = openai.DefaultHttpxClient(verify=ssl.create_default_context(cafile=site.cert))
        with openai.OpenAI(base_url=f"{site.url}/v1", api_key=key, http_client=trusting) as client:
            return client.models.list().data

    assert models(KEY) == []
    with pytest.raises(openai.AuthenticationError) as refusal:
        models("wrong-0123456789abcdef")
    assert refusal.value.code == "invalid_api_key"


def test_a_large_body_crosses_tls_and_a_refused_one_gets_its_answer(site):
    size = 8 << 20
    x = {"name": "X", "datatype": "INT32", "shape": [size // 4], "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [x]}).encode()
    with requests.Session() as session:
        for key, expected in [("wrong", 401), (KEY, 200)]:
            headers = {**bearer(key), "Inference-Header-Content-Length": str(len(head))}
            url = f"{site.url}/v2/models/m/infer"
            assert (
                session.post(url, head + bytes(size), headers=headers, verify=site.cert).status_code
                == expected
            )


def test_metrics_need_neither_a_key_nor_tls_and_plain_http_is_not_served(site):
    assert "nv_inference_count" in requests.get(site.server.metrics_url).text
    assert status(f"{site.server.url}/v2/health/live", True) is None


def test_a_foreign_host_cannot_administer_a_loopback_port(serve):
    server = serve("--allowed-host=models.example.com")
    for host, expected in [("other.example", 403), ("models.example.com", 200), (server.http, 200)]:
        assert (
            requests.post(f"{server.url}/v2/repository/index", headers={"Host": host}).status_code == expected
        )
    assert requests.get(f"{server.url}/v2", headers={"Host": "other.example"}).ok
    assert (
        "Access-Control-Allow-Origin"
        not in requests.get(f"{server.url}/v2", headers={"Origin": "null"}).headers
    )


def test_keys_and_certificates_are_rotated_without_a_restart(site):
    with requests.Session() as session:

        def on_the_old_connection(key):
            return session.get(f"{site.url}/v2", headers=bearer(key), verify=site.cert).status_code

        assert on_the_old_connection(FILE_KEY) == 200
        (site.folder / "keys").write_text("next-0123456789abcdef\n")
        identity(site.folder, "server")
        until(lambda: site.server.log().count("is now in use") == 3, what="the keys and both certificates")
        assert [on_the_old_connection(key) for key in (FILE_KEY, "next-0123456789abcdef", KEY)] == [
            401,
            200,
            200,
        ]
    assert status(f"{site.url}/v2/health/live", site.cert) == 200
    with grpc_client(site) as client:
        assert client.is_server_live()


def test_mutual_tls_lets_in_only_the_clients_that_the_root_signed(serve, tmp_path):
    own, friend, stranger = (identity(tmp_path, name) for name in ("server", "friend", "stranger"))
    server = serve(*tls_flags("http", *own), f"--http-root-cert={friend[0]}", probe=None)
    url = f"https://{server.http}/v2/health/ready"
    until(lambda: status(url, own[0], cert=friend) == 200, what="readiness over mutual TLS")
    assert [status(url, own[0], cert=cert) for cert in (None, stranger)] == [None, None]


def test_a_stop_answers_what_runs_over_tls_and_waits_for_no_handshake(serve, repository, tmp_path):
    gate = tmp_path / "gate"
    waits = f"""
        import os
        open({str(gate)!r}, "w").close()
        while os.path.exists({str(gate)!r}):
            time.sleep(0.01)
        return reply(SEEN=text("x" * 8_000_000))
    """
    write_model(repository, "m", CONFIG, model_source(waits))
    cert, key = identity(tmp_path, "server")
    server = serve(NO_AUTO_COMPLETE, *tls_flags("http", cert, key), "--exit-timeout-secs=10", probe=None)
    url = f"https://{server.http}/v2"
    until(lambda: status(f"{url}/health/ready", cert) == 200, what="readiness over TLS")
    with ThreadPoolExecutor() as pool, socket.create_connection(tuple(server.http.split(":"))):
        held = pool.submit(
            requests.post, f"{url}/models/m/generate", json={"X": 1}, verify=cert, timeout=PATIENCE
        )
        until(gate.exists, what="the request to run")
        server.process.terminate()
        until(lambda: "SIGTERM" in server.log(), what="the stop to begin")
        gate.unlink()
        assert len(held.result().json()["SEEN"]) == 8_000_000
        assert exit_status(server) == 0


def test_files_that_cannot_be_used_are_named_at_the_start(serve, tmp_path):
    (cert, key), (_, other_key) = identity(tmp_path, "a"), identity(tmp_path, "b")
    locked = tmp_path / "locked.key"
    subprocess.run(
        ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True
    )
    for files, words in [
        ((key, cert), f"--http-server-cert '{key}' holds no certificate"),
        ((cert, other_key), f"with --http-server-key '{other_key}'"),
        ((cert, locked), "has a passphrase"),
    ]:
        server = serve(*tls_flags("http", *files), probe=None)
        assert exit_status(server) == 1
        assert words in server.log()


def test_model_control_that_is_open_to_the_network_draws_a_warning(serve):
    def warned(*flags, env=None):
        server = serve("--http-address=0.0.0.0", *flags, env=env)
        assert server.stop() == 0
        return re.findall(r"model control is open to the network: whoever reaches (\w+)", server.log())

    assert warned(EXPLICIT) == ["HTTP"]
    assert warned(EXPLICIT, env={"DESPINA_ADMIN_KEY": ADMIN}) == []
    assert warned(EXPLICIT, "--http-restricted-api=model-repository:key=value") == []
    assert warned() == []


def test_the_curl_line_of_serve_takes_the_key_from_the_environment(repository, tmp_path, monkeypatch):
    write_model(repository, "m", CONFIG, TELLS_ALL)
    cert, key = identity(tmp_path, "server")
    monkeypatch.setenv("DESPINA_API_KEY", KEY)
    monkeypatch.setenv("CURL_CA_BUNDLE", cert)
    with serving(repository, tmp_path, NO_AUTO_COMPLETE, *tls_flags("http", cert, key)) as server:
        assert "SEEN" in run_printed_curl(server)
        assert KEY not in server.log()
