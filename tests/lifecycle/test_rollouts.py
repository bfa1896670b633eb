"""Canaries and shadows, as their operators and clients meet them."""

import itertools
import threading
from collections import Counter

import pytest
import requests

from kit.calls import Reply, message
from kit.command import finish, start
from kit.metrics import metric
from kit.models import model_source
from kit.repository import DECOUPLED, config, ensemble, parameters, port, sequences, step, write_model
from kit.rest import assert_error, config_of, events, get, index, infer, load, ok, post, tensor, versions
from kit.server import Server, running
from kit.waiting import PATIENCE, eventually, later, until

X = tensor("X", "INT32", [0], [1, 1])
VERSION = 'self.version = int(args["model_version"])'
ADD_VERSION = model_source('return reply(Y=value(request, "X") + self.version)', VERSION)
CALL = model_source(
    'return pb.InferenceRequest(model_name="m", requested_output_names=["Y"], inputs=request.inputs()).exec()'
)
CALL_IN_SEQUENCE = model_source("""
    call = pb.InferenceRequest(
        model_name="counter", requested_output_names=["Y"], inputs=request.inputs(),
        correlation_id=request.correlation_id(), flags=request.flags(),
    )
    return call.exec()
""")
COUNT = model_source('self.count += 1\nreturn reply(Y=value(request, "X") + self.count)', "self.count = 0")
STREAM = model_source(
    """
    sender = request.get_response_sender()
    for _ in range(2):
        sender.send(reply(Y=value(request, "X") * self.version))
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
    VERSION,
)
SAY_VERSION = model_source("return reply(text_output=text(str(self.version)))", VERSION)
TEXT = port("input", "text_input", data_type="STRING", dims="1") + port(
    "output", "text_output", data_type="STRING", dims="1"
)
CACHED = "response_cache { enable: true }"
EXTRA = {"m": CACHED, "stateful": sequences(), "stream": DECOUPLED, "chain": sequences(), "relay": ""}


def configure(repository, name, **settings):
    """Replaces the file in one step, since a poll may read it at any moment."""
    own = parameters(**{f"despina.{key}": value for key, value in settings.items()})
    sticky = parameters(**{"despina.traffic.sticky_header": "X-User"})
    draft = repository.parent / "draft"
    draft.write_text(config(EXTRA[name], own, sticky))
    draft.replace(repository / name / "config.pbtxt")


def write_versions(repository, name, source=ADD_VERSION, **settings):
    for version in (1, 2):
        write_model(repository, name, None, source, version)
    configure(repository, name, **settings)


def write_models(repository):
    for name in ("m", "stateful"):
        write_versions(repository, name, traffic="1: 90%, 2: 10%")
    write_versions(repository, "stream", STREAM, shadow=2)
    write_model(repository, "twice", ensemble(step("m", "X", "half"), step("m", "half", "Y"), extra=CACHED))
    write_model(repository, "caller", config(), CALL)
    write_versions(repository, "relay", CALL, shadow=2)
    write_versions(repository, "chain", CALL_IN_SEQUENCE, shadow=2)
    write_model(repository, "counter", config(sequences()), COUNT)
    for version in (1, 2):
        halves = parameters(**{"despina.traffic": "1:50,2:50"})
        write_model(repository, "talker", f'backend: "python" {TEXT} {halves}', SAY_VERSION, version)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--model-control-mode=poll", "--repository-poll-secs=1", "--cache-config=local,size=1048576")
    with running(tmp_path_factory, [write_models], *flags) as server:
        yield server


def traffic(server, name):
    return ok(get(server, f"/v2/models/{name}/traffic"))


def override(server, name, shares):
    path = f"/v2/models/{name}/traffic"
    if shares is None:
        return requests.delete(server.url + path, timeout=PATIENCE)
    return post(server, path, {"traffic": shares})


def ask(server, name, **options):
    return ok(infer(server, name, X, **options))["outputs"][0]["data"][0]


def workers(server):
    models = ok(get(server, "/console/internal/activity"))["models"]
    return {instance["pid"] for model in models for instance in model["instances"]}


def test_each_way_to_a_model_is_split_exactly(server, stub):
    def generate():
        answer = ok(post(server, "/v2/models/m/generate", {"X": 0}))
        assert answer["model_version"] == str(answer["Y"])
        return answer["Y"]

    for way in (
        lambda: ask(server, "m"),
        lambda: Reply.of(stub.ModelInfer(message("m", 0))).y,
        generate,
        lambda: ask(server, "caller"),
        lambda: ask(server, "twice") / 2,
    ):
        assert Counter(way() for _ in range(20)) == {1: 18, 2: 2}
    assert ok(post(server, "/v2/models/m/versions/2/infer", {"inputs": [X]}))["model_version"] == "2"
    assert metric(server, "despina_traffic_share", model="m") == [0.9, 0.1]


def test_a_header_sticks_to_one_version_on_every_way(server, stub):
    found = set()
    for user in map(str, range(20)):
        version = ask(server, "m", headers={"x-user": user})
        assert ask(server, "caller", headers={"x-user": user}) == version
        assert ask(server, "twice", headers={"x-user": user}) == 2 * version
        assert Reply.of(stub.ModelInfer(message("m", 0), metadata=[("x-user", user)])).y == version
        found.add(version)
    assert found == {1, 2}


def test_all_choices_of_a_completion_come_from_one_version(server):
    request = {"model": "talker", "prompt": "hello", "n": 3}
    answers = [ok(post(server, "/v1/completions", request))["choices"] for _ in range(2)]
    assert ["".join(choice["text"] for choice in choices) for choices in answers] == ["111", "222"]


def outcomes(server, name):
    return +Counter(traffic(server, name)["shadow"]["requests"])


def wait_for_shadow(server, name):
    until(lambda: "reason" not in traffic(server, name)["shadow"])


def test_a_shadows_calls_go_where_the_live_ones_went_and_take_no_turn(server):
    wait_for_shadow(server, "relay")
    answers = Counter()
    for count in range(1, 11):
        answers[ask(server, "relay")] += 1
        until(lambda n=count: outcomes(server, "relay").total() == n)
    assert (answers, outcomes(server, "relay")) == ({1: 9, 2: 1}, {"same": 10})


def test_a_shadow_cannot_step_into_a_live_sequence_of_another_model(server):
    wait_for_shadow(server, "chain")
    assert ask(server, "chain", parameters={"sequence_id": 1, "sequence_start": True}) == 1
    until(lambda: outcomes(server, "chain"))
    assert ask(server, "chain", parameters={"sequence_id": 1, "sequence_end": True}) == 2
    assert outcomes(server, "chain") == {"failed": 1, "shed": 1}


def test_a_shadows_stream_is_compared_and_not_sent(server):
    wait_for_shadow(server, "stream")
    for x in (0, 5):
        assert [
            each["Y"] for each in events(post(server, "/v2/models/stream/generate_stream", {"X": x}))
        ] == [x, x]
        until(lambda x=x: traffic(server, "stream")["shadow"]["requests"]["different" if x else "same"])
    (difference,) = traffic(server, "stream")["shadow"]["differences"]
    assert (difference["what"], difference["live_version"]) == ("output 'Y' moved by up to 5", "1")
    assert metric(server, "despina_shadow_requests_total", model="stream", version="2") == [1, 1, 0, 0, 0]


def test_a_split_that_cannot_work_is_refused(server):
    assert_error(override(server, "m", "1:90,2:20"), 400, "add up to 110")
    assert_error(override(server, "m", "7:100"), 400, "not loaded")
    assert_error(override(server, "twice", "1:100"), 400, "ensemble")
    assert_error(override(server, "stream", "2:100"), 400, "shadow")
    assert_error(override(server, "absent", "1:100"), 404, "unknown model")
    assert_error(post(server, "/v2/models/m/traffic", {"1": 100}), 400, "unknown field")
    assert traffic(server, "m")["override"] is None


def test_a_canary_goes_to_all_traffic_and_back_with_no_failure_and_no_restart(server, stub):
    before = workers(server)
    stop = threading.Event()
    ids = itertools.count(1)

    def over_http(name, **marks):
        return ask(server, name, parameters=marks)

    def over_grpc(name, **marks):
        return Reply.of(stub.ModelInfer(message(name, 0, **marks))).y

    def one_round(send):
        sequence = next(ids)
        marks = ({"sequence_start": True}, {}, {"sequence_end": True})
        (version,) = {send("stateful", sequence_id=sequence, **mark) for mark in marks}
        return [version, send("m"), send("twice") / 2]

    def client(send, rounds):
        while not stop.is_set():
            rounds.append(one_round(send))

    def by_api(shares):
        for name in ("m", "stateful"):
            ok(override(server, name, shares))

    def by_config(shares):
        for name in ("m", "stateful"):
            configure(server.repository, name, traffic=shares)
        eventually(lambda: [traffic(server, name)["configured"] for name in ("m", "stateful")], [shares] * 2)

    seen = {over_http: [], over_grpc: []}
    clients = [later(client, *each) for each in seen.items()]

    def all_go_to(*expected):
        for rounds in seen.values():
            first = len(rounds) + 1  # The one before may have begun before the change.
            until(lambda r=rounds, n=first: len(r) > n + 2 or any(each.done() for each in clients))
            assert set(itertools.chain(*rounds[first:])) <= set(expected)

    try:
        for change in (by_api, by_config):
            for shares, expected in (("1:0,2:100", [2]), ("1:100,2:0", [1]), ("1:90,2:10", [1, 2])):
                sequence = next(ids)
                began_on = over_grpc("stateful", sequence_id=sequence, sequence_start=True)
                change(shares)
                all_go_to(*expected)
                assert over_http("stateful", sequence_id=sequence, sequence_end=True) == began_on
            by_api(None)
    finally:
        stop.set()
        for each in clients:
            each.result(PATIENCE)
    assert workers(server) == before
    assert config_of(server, "m")["parameters"]["despina.traffic"]["string_value"] == "1:90,2:10"
    assert "goes from '1:0,2:100' to '1:100,2:0' through the API" in server.log()


def test_a_rollback_outlasts_a_load_and_a_restart_and_a_broken_shadow_harms_nothing(repository):
    write_versions(repository, "m", traffic="1:90,2:10")
    flags = (
        "--model-control-mode=explicit",
        "--load-model=m",
        f"--traffic-overrides-file={repository.parent}/kept",
    )
    with Server(repository, *flags) as server:
        before = workers(server.wait())
        assert ok(override(server, "m", "1:100"))["override_survives_restart"]
        write_model(repository, "m", None, "raise SystemError('broken')", version=3)
        configure(repository, "m", traffic="2:100", shadow=3)
        load(server, "m")
        until(lambda: "broken" in index(server)[-1].get("reason", ""))
        assert (ask(server, "m"), workers(server)) == (1, before)
    with Server(repository, *flags) as server:
        assert ask(server.wait(), "m") == 1
        until(lambda: "failed to load" in traffic(server, "m")["shadow"]["reason"])
        assert metric(server, "despina_traffic_overridden", model="m") == [1]
        ok(override(server, "m", None))
        assert (ask(server, "m"), versions(server, "m")) == (2, {1, 2})


def test_check_finds_mistakes(repository):
    write_versions(repository, "m", traffic="1:90,3:10")
    write_versions(repository, "stateful", traffic="1:90,2:1")
    report = finish(start("check", str(repository)), status=1)
    assert "version 3 has no folder" in report
    assert "add up to 91" in report
