"""Rate limits, logins, proxies and huggingface_hub's cache."""

import hashlib
import os
import signal
import socketserver
import threading

from mock_hub import WEIGHTS, Hub, model_files, network, sentence_files

from kit.command import finish
from kit.server import HOST
from kit.waiting import PATIENCE

FILES = {**model_files(network()), **sentence_files(mean_tokens=True)}


def test_a_rate_limit_is_waited_out_unless_the_cache_will_do(hub, pull):
    hub.passing_refusals = {
        "/main": (429, {"RateLimit": '"api";r=0;t=1'}),
        WEIGHTS: (429, {"Retry-After": 0}),
    }
    assert pull.weights() == FILES[WEIGHTS]
    assert pull.output.count("(HTTP 429): waiting 1 s") == 2
    hub.refusal = (429, {"Retry-After": 300})
    pull.weights()
    assert "using the cached" in pull.output
    with pull.start("hf:acme/other") as process:
        assert "waiting 300 s" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT


def test_a_stored_login_is_sent_and_one_that_has_expired_spoils_no_public_model(hub, pull, tmp_path):
    (tmp_path / "token").write_text("stored\n")
    hub.tokens["acme/tiny"] = "stored"
    assert pull.weights(HF_HOME=str(tmp_path)) == FILES[WEIGHTS]
    hub.tokens.clear()
    hub.passing_refusals = {
        "/main": (401, {"X-Error-Message": "Invalid credentials in Authorization header"})
    }
    pull.weights(HF_HOME=str(tmp_path))
    assert "does not accept the login in" in pull.output and hub.seen[-1][1]["Authorization"] is None


def test_requests_go_through_the_proxy(hub, pull):
    # The hub takes a proxy's request as its own. Nothing listens on the port of an endpoint that has stopped.
    with Hub() as gone:
        pass
    proxy = hub.url.replace("//", "//user:secret@")
    assert pull.weights(HF_ENDPOINT=gone.url, HTTP_PROXY=proxy) == FILES[WEIGHTS]
    assert {headers["Proxy-Authorization"] for _, headers in hub.seen} == {"Basic dXNlcjpzZWNyZXQ="}
    pull.weights(http_proxy=gone.url, NO_PROXY=HOST)
    assert "using the cached" not in pull.output

    class Refusing(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode().strip())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    asked = []
    with socketserver.TCPServer((HOST, 0), Refusing) as tunnel:
        threading.Thread(target=tunnel.handle_request, daemon=True).start()
        address = f"user:secret@{HOST}:{tunnel.server_address[1]}"
        secure = gone.url.replace("http", "https")
        output = pull.refusal("hf:acme/other", HF_ENDPOINT=secure, HTTPS_PROXY=address)
    assert asked == [f"CONNECT {HOST}:{gone.server_port} HTTP/1.1"]
    assert "403" in output and "HTTPS_PROXY" in output and "secret" not in output


def test_a_proxy_is_only_for_its_own_scheme(hub, pull):
    assert pull.weights(HTTPS_PROXY=f"socks5://{HOST}:{hub.server_port}") == FILES[WEIGHTS]
    with Hub() as gone:
        pass
    secure = gone.url.replace("http", "https")
    output = pull.refusal("hf:acme/other", HF_ENDPOINT=secure, HTTP_PROXY=hub.url)
    assert f"ECONNREFUSED {HOST}:{gone.server_port}" in output
    output = pull.refusal("hf:acme/other", HTTP_PROXY=f"socks5://{HOST}:{hub.server_port}")
    assert "error: HTTP_PROXY must be the address of an HTTP proxy" in output


def test_the_library_s_files_are_checked_and_used_and_never_changed(hub, pull, tmp_path):
    files = {f"tiny-{quant}.gguf": quant.encode() * 1000 for quant in ("Q4_K_M", "Q8_0")}
    hub.publish("acme/tiny", files)
    blobs = tmp_path / "library/models--acme--tiny/blobs"
    blobs.mkdir(parents=True)
    for body in files.values():
        (blobs / hashlib.sha256(body).hexdigest()).write_bytes(body.replace(b"Q8", b"??"))

    def state():
        return {path: (os.stat(path).st_ctime_ns, path.read_bytes()) for path in blobs.iterdir()}

    before = state()
    for quant, downloads in (("Q4_K_M", []), ("Q8_0", [None])):
        output = finish(pull.start(f"hf:acme/tiny:{quant}", HF_HUB_CACHE=str(tmp_path / "library")))
        assert (pull.into / f"tiny/1/tiny-{quant}.gguf").read_bytes() == files[f"tiny-{quant}.gguf"]
        assert hub.ranges() == downloads
    assert "checksum" in output and state() == before and pull.partial_sizes() == []
