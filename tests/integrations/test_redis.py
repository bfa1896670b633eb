"""The response cache, in a real Redis."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

from kit.calls import Call, Stream, message
from kit.lab import Lab, ask, post_x
from kit.metrics import metric
from kit.rest import control, load, states, statistics, unload
from kit.rpc import grpc_stub
from kit.server import HOST, Server, exit_status, free_ports
from kit.waiting import PATIENCE, eventually, later, until

CACHED = "response_cache { enable: true }"
PASSWORD = "a-password-that-no-log-may-show"
EXPLICIT = "--model-control-mode=explicit"
# For tests in which a busy machine must not look like a slow Redis.
PATIENT = "--cache-config=redis,socket_timeout=60000"
DOWN, BACK = "cannot be used", "is in use again"


class Redis:
    def __init__(self, folder):
        [self.port] = free_ports(1)
        self.folder, self.process = folder, None

    def start(self, *options):
        argv = ["redis-server", "--bind", HOST, "--port", self.port, "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen(
            [*map(str, [*argv, *options])], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        until(lambda: self.run("PING") == "PONG", what="Redis to start")
        return self

    def run(self, *command):
        argv = ["redis-cli", "-h", HOST, "-p", self.port, *command]
        env = {**os.environ, "REDISCLI_AUTH": PASSWORD}
        done = subprocess.run([*map(str, argv)], env=env, capture_output=True, text=True, timeout=PATIENCE)
        return done.stdout.strip()

    def entries(self):
        return self.run("KEYS", "*").split()

    def serve(self, repository, *flags, password=PASSWORD):
        address = [f"--cache-config=redis,host={HOST}", f"--cache-config=redis,port={self.port}"]
        return Server(repository, *address, *flags, env={"TRITONCACHE_REDIS_PASSWORD": password})

    @contextlib.contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def redis(tmp_path):
    redis = Redis(tmp_path)
    yield redis
    redis.kill()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    repository = tmp_path_factory.mktemp("redis") / "models"
    repository.mkdir()
    redis = Redis(repository.parent)
    try:
        with redis.start().serve(repository, EXPLICIT, PATIENT, "--log-verbose=1") as server:
            yield redis, Lab(repository), server.wait()
    finally:
        redis.kill()


@pytest.fixture
def shared(started):
    started[0].run("FLUSHALL")
    return started


def row(x):
    return np.array([x], np.int32)


def is_hit(lab, server, name, x=0):
    before = len(lab.executed())
    ask(server, name, x)
    return len(lab.executed()) == before


def unread_bytes(redis):
    """What the kernel holds for a Redis that is stalled."""
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table][1:]
    return sum(int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(f":{redis.port:04X}"))


def test_replicas_share_answers_but_a_changed_model_gets_none_of_them(shared, tmp_path):
    redis, lab, first = shared
    for name in ("same", "weights", "config"):
        lab.model(name, config=CACHED)
    lab.model("step")
    lab.ensemble("chain", "step", "step")
    with (lab.repository / "chain/config.pbtxt").open("a") as file:
        file.write(CACHED)
    names = ["same", "weights", "config", "chain"]
    for name in names:
        load(first, name)
    assert [ask(first, name) for name in names] == [1, 1, 1, 2]
    assert all(is_hit(lab, first, name) for name in names)
    assert statistics(first, "same")["inference_stats"]["cache_hit"]["count"] == 1
    assert metric(first, "nv_cache_num_misses_per_model", model="same") == [1]
    assert [0 < int(redis.run("TTL", key)) <= 86400 for key in redis.entries()] == [True] * 4

    # Another place, other dates, another count of instances, and a server that tracks no changes.
    other = shutil.copytree(lab.repository, tmp_path / "other", copy_function=shutil.copy)
    lab.configure("same", f"{CACHED} # A comment", count=2, into=other)
    lab.program("weights", add=2, into=other)
    lab.configure("config", CACHED + 'parameters { key: "add" value { string_value: "2" } }', into=other)
    lab.program("step", add=2, into=other)
    with redis.serve(other, PATIENT) as second:
        assert is_hit(lab, second.wait(), "same")
        assert [ask(second, name) for name in names] == [1, 2, 3, 4]
        assert second.stop() == 0
    assert [ask(first, name) for name in names] == [1, 1, 1, 2]

    # A reload to what the other replica had finds that one's answers.
    lab.program("step", add=2)
    load(first, "step")
    assert is_hit(lab, first, "chain")
    assert ask(first, "chain") == 4


def test_hidden_files_count_in_the_key_but_those_of_git_do_not(shared):
    _, lab, server = shared
    reads = (
        "def on_initialize(self):\n    self.add = int(open(os.path.dirname(__file__) + '/../.env').read())"
    )
    lab.model("hidden", hooks=reads, config=CACHED)
    for run, (add, was_asked) in enumerate([(1, False), (2, False), (2, True)]):
        lab.put("hidden/.env", str(add))
        lab.put("hidden/.git/index", str(run))
        load(server, "hidden")
        assert (is_hit(lab, server, "hidden"), ask(server, "hidden")) == (was_asked, add)
        unload(server, "hidden")


def test_a_gate_has_a_sample_even_if_every_request_was_a_hit(shared):
    _, lab, server = shared
    gate = 'parameters { key: "despina.gate.tolerance" value { string_value: "0" } }'
    lab.model("gated", config=CACHED + gate)
    load(server, "gated")
    ask(server, "gated")
    unload(server, "gated")
    load(server, "gated")
    assert is_hit(lab, server, "gated")
    lab.program("gated", add=2)
    assert "refused by its gate" in control(server, "load", "gated").text
    assert ask(server, "gated") == 1


def test_an_instance_that_restarts_from_changed_files_writes_nothing(shared):
    redis, lab, server = shared
    lab.model("mixed", config=CACHED)
    load(server, "mixed")
    lab.program("mixed", add=2)
    os.kill(lab.events("initialized", "mixed")[0]["pid"], signal.SIGKILL)
    lab.wait("initialize", "mixed", 2)
    until(lambda: post_x(server, "mixed").ok)
    assert ask(server, "mixed") == 2
    lab.program("mixed", add=1)
    load(server, "mixed")
    assert ask(server, "mixed") == 1
    eventually(lambda: len(redis.entries()), 1)


def test_a_damaged_or_foreign_entry_is_a_miss_and_is_replaced(shared):
    redis, lab, server = shared
    lab.model("damaged", config=CACHED)
    load(server, "damaged")
    ask(server, "damaged", 7)
    [other] = until(redis.entries)
    ask(server, "damaged")
    [key] = until(lambda: set(redis.entries()) - {other})
    last = int(redis.run("STRLEN", key)) - 1
    for commands in (
        [("SETRANGE", key, last, "x")],
        [("SET", key, "")],
        [("COPY", other, key, "REPLACE")],
        [("DEL", key), ("HSET", key, "0:b", "as Triton writes it")],
    ):
        for command in commands:
            redis.run(*command)
        assert [is_hit(lab, server, "damaged") for _ in range(2)] == [False, True]
        assert ask(server, "damaged") == 1
    assert DOWN not in server.log()


def test_a_full_redis_gives_one_warning_and_still_gives_hits(shared):
    redis, lab, server = shared
    lab.model("full", config=CACHED)
    load(server, "full")
    ask(server, "full")
    until(redis.entries)
    redis.run("CONFIG", "SET", "maxmemory", 1)
    assert [ask(server, "full", x) for x in (1, 2, 3)] == [2, 3, 4]
    assert is_hit(lab, server, "full")
    redis.run("CONFIG", "SET", "maxmemory", 0)
    eventually(lambda: server.log().count("refuses to keep responses: OOM"), 1)


def test_the_password_reaches_neither_the_log_nor_a_worker(shared):
    _, lab, server = shared
    lab.model("curious", config=CACHED)
    load(server, "curious")
    worker = psutil.Process(lab.events("initialized", "curious")[0]["pid"])
    assert PASSWORD not in json.dumps([worker.environ(), worker.cmdline(), server.log()])


def test_order_cancellation_and_unload_hold_during_a_look_up(shared):
    redis, lab, server = shared
    lab.model("held", config=CACHED)
    load(server, "held")
    ask(server, "held", 2)
    until(redis.entries)
    with grpc_stub(server) as stub:
        with redis.stalled():
            cancelled = Call(stub.ModelInfer.future(message("held", {"X": row(9)})))
            size = until(lambda: unread_bytes(redis))
            cancelled.cancel()
            eventually(
                lambda: metric(server, "nv_inference_request_failure", model="held", reason="CANCELED"), [1]
            )
            stream = Stream(stub)
            for x in (1, 2, 3):
                stream.send("held", {"X": row(x)})
            until(lambda: unread_bytes(redis) == 4 * size)
            unloading = later(unload, server, "held")
            until(lambda: "UNLOADING" in states(server, "held"))
            assert lab.events("finalize", "held") == []
        assert [reply["Y"] for reply in stream.finish() if reply.outputs] == [[2], [3], [4]]
    unloading.result(PATIENCE)
    assert lab.executed("held") == [2, 1, 3]
    lab.assert_orderly("held")


def test_shutdown_waits_for_a_look_up_only_until_the_exit_timeout(redis, lab):
    lab.model("m", config=CACHED)
    with redis.start().serve(lab.repository, PATIENT, "--exit-timeout-secs=1") as server:
        server.wait()
        with redis.stalled():
            waiting = later(post_x, server, "m")
            until(lambda: unread_bytes(redis))
            server.process.send_signal(signal.SIGTERM)
            assert waiting.result(PATIENCE).status_code == 503
            exit_status(server)
    lab.assert_orderly("m")


def test_requests_go_to_the_model_whenever_redis_is_down_or_stalled(redis, lab):
    lab.model("m", config=CACHED)
    with redis.serve(lab.repository) as server:
        assert [ask(server.wait(), "m") for _ in range(5)] == [1] * 5
        redis.start()
        until(lambda: is_hit(lab, server, "m"))
        with redis.stalled():
            assert [is_hit(lab, server, "m") for _ in range(5)] == [False] * 5
        until(lambda: is_hit(lab, server, "m"))
        redis.kill()
        assert not is_hit(lab, server, "m")
        redis.start()
        until(lambda: is_hit(lab, server, "m"))
        assert server.stop() == 0
        assert (server.log().count(DOWN), server.log().count(BACK)) == (1, 1)


def test_a_redis_that_is_stalled_at_the_start_delays_neither_the_start_nor_the_end(redis, lab):
    lab.model("m", config=CACHED)
    redis.start()
    with redis.stalled(), redis.serve(lab.repository, "--cache-config=redis,connect_timeout=200") as server:
        assert ask(server.wait(), "m") == 1
        assert server.stop() == 0
        assert "no connection within 200 ms" in server.log()


def test_writes_that_redis_does_not_take_are_bounded(redis, lab):
    large = (
        "def on_execute(self, requests, inputs):\n    return [self.reply(np.zeros(2**20)) for _ in inputs]"
    )
    lab.model("m", hooks=large, config=CACHED)
    with redis.start().serve(lab.repository, PATIENT) as server, grpc_stub(server.wait()) as stub:
        lab.hold("m", "execute")
        calls = [stub.ModelInfer.future(message("m", {"X": row(x)})) for x in range(20)]
        eventually(lambda: metric(server, "nv_inference_pending_request_count", model="m"), [19])
        with redis.stalled():
            lab.release("m", "execute")
            assert {len(call.result(PATIENCE).raw_output_contents[0]) for call in calls} == {2**22}
        assert server.stop() == 0
    # Seven of 4 MiB fit in 32 MiB, and the kernel may have taken one or two more.
    assert 7 <= len(redis.entries()) <= 9


def test_a_refused_password_is_not_logged_even_if_redis_repeats_it(redis, lab):
    lab.model("m", config=CACHED)
    redis.start("--requirepass", "", "--rename-command", "AUTH", "")
    with redis.serve(lab.repository) as server:
        assert ask(server.wait(), "m") == 1
        assert "cannot be used: ERR unknown command" in server.log()
        assert PASSWORD not in server.log()


def test_mutual_tls_a_database_and_a_user_who_may_only_get_and_set(redis, lab, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=t -addext subjectAltName=DNS:cache"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    [port] = free_ports(1)
    redis.start(
        "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert
    )
    redis.run("ACL", "SETUSER", "narrow", "on", ">own", "~despina:*", "+get", "+set", "+select")
    lab.model("m", config=CACHED)
    settings = {
        "port": port,
        "tls_enabled": "true",
        "cert": cert,
        "key": key,
        "cacert": cert,
        "user": "narrow",
        "password": "own",
        "db": 3,
    }
    flags = [f"--cache-config=redis,{name}={value}" for name, value in settings.items()]
    with redis.serve(lab.repository, PATIENT, *flags, "--cache-config=redis,sni=cache") as server:
        assert [is_hit(lab, server.wait(), "m") for _ in range(2)] == [False, True]
    assert (redis.run("DBSIZE"), redis.run("-n", 3, "DBSIZE")) == ("0", "1")
    with redis.serve(lab.repository, PATIENT, *flags) as server:
        assert not is_hit(lab, server.wait(), "m")
        assert "does not match certificate" in server.log()
