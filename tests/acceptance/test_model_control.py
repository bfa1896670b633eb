"""Which models are loaded, when, and what the server says about them."""

import base64
import json
import shutil
import socket

import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from kit.flags import EXPLICIT
from kit.lab import ask, ask_grpc, post_x, value
from kit.rest import control, failed, healthy, index, load, refused, serving, states, unload, versions
from kit.server import HOST, assert_nothing_left, exit_status, is_alive
from kit.waiting import PATIENCE, SOON, later, until

POLL = ("--model-control-mode=poll", "--repository-poll-secs=1")
BROKEN = """
def on_initialize(self):
    raise RuntimeError("weights-are-missing")
"""


def override(add: int = 0, **more) -> str:
    """A probe model's configuration as the load call takes it."""
    return json.dumps(
        {
            "backend": "python",
            "input": [{"name": "X", "data_type": "TYPE_INT32", "dims": [1]}],
            "output": [{"name": "Y", "data_type": "TYPE_INT32", "dims": [1]}],
            "instance_group": [{"kind": "KIND_CPU", "count": 1}],
            "parameters": {"add": {"string_value": str(add)}},
            **more,
        }
    )


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


# Control modes


def test_default_mode_loads_everything_and_takes_no_orders(lab, serve):
    lab.model("a", add=1)
    lab.model("b", add=2)
    server = serve()
    lab.model("late")
    lab.program("a", add=100)
    for action, name in [("load", "late"), ("load", "a"), ("unload", "b")]:
        assert refused(control(server, action, name))
    assert serving(server) == {"a", "b"}
    assert (ask(server, "a"), ask(server, "b")) == (1, 2)


def test_explicit_mode_loads_and_unloads_over_both_protocols(lab, serve):
    lab.model("m")
    server = serve(EXPLICIT)
    assert refused(post_x(server, "m")) and lab.events() == []
    assert failed(control(server, "load", "absent"))
    assert control(server, "unload", "m").status_code == 200
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.load_model("m")
        assert ask(server, "m", 1) == 2
        unload(server, "m")
        assert not client.is_model_ready("m")
        with pytest.raises(InferenceServerException):
            ask_grpc(server, "m")
        load(server, "m")
        assert ask_grpc(server, "m", 2) == 3
        listed = client.get_model_repository_index().models
        assert [(m.name, m.version, m.state) for m in listed] == [("m", "1", "READY")]
        client.unload_model("m")
    until(lambda: states(server, "m") == {"UNAVAILABLE"})
    assert refused(post_x(server, "m"))
    lab.assert_orderly()


@pytest.mark.parametrize(
    "names, expected", [(["a", "c"], {"a", "c"}), (["*"], {"a", "b", "c"})], ids=["named", "all"]
)
def test_load_model_flag_picks_the_models_at_start(lab, serve, names, expected):
    for name in "abc":
        lab.model(name)
    server = serve(EXPLICIT, *(f"--load-model={name}" for name in names))
    assert serving(server) == expected
    assert {entry["model"] for entry in lab.events("initialize")} == expected


def test_load_model_flag_that_cannot_be_obeyed_stops_the_start(lab, serve):
    lab.model("a")
    for flags in (
        ["--load-model=a"],
        [EXPLICIT, "--load-model=*", "--load-model=a"],
        [EXPLICIT, "--load-model=absent"],
    ):
        assert exit_status(serve(*flags, probe=None)) > 0, flags


def test_poll_mode_follows_a_model_that_is_added_changed_and_removed(lab, serve):
    server = serve(*POLL)
    lab.model("m", add=1, into=lab.folder)
    lab.forbid_bytecode("m", into=lab.folder)
    (lab.folder / "m").rename(lab.repository / "m")
    until(lambda: serving(server) == {"m"})
    assert ask(server, "m") == 1
    assert refused(control(server, "unload", "m"))
    lab.configure("m", 'parameters { key: "add" value { string_value: "10" } }')
    until(lambda: ask(server, "m") == 11)
    (lab.repository / "m").rename(lab.folder / "removed")
    until(lambda: refused(post_x(server, "m")))
    until(lambda: len(lab.events("finalized")) == len(lab.events("initialized")))
    lab.assert_orderly()


def test_poll_mode_serves_through_a_broken_edit_and_takes_the_repair(lab, serve):
    lab.model("m", add=1)
    lab.forbid_bytecode("m")
    server = serve(*POLL)
    lab.program("m", add=2, hooks=BROKEN)
    attempt = lab.wait("initialize", count=2)[1]
    until(lambda: ask(server, "m") == 1 and not is_alive(attempt["pid"]))
    assert ask(server, "m") == 1
    lab.program("m", add=3)
    until(lambda: ask(server, "m") == 3)


# The index


def test_index_tells_apart_untouched_ready_unloaded_and_failed(lab, serve):
    for name in ("untouched", "ready", "gone"):
        lab.model(name)
    lab.model("broken", hooks=BROKEN)
    server = serve(EXPLICIT, "--load-model=ready", "--load-model=gone")
    unload(server, "gone")
    response = control(server, "load", "broken")
    assert failed(response) and "weights-are-missing" in response.json()["error"]
    entries = {entry["name"]: entry for entry in index(server)}
    assert {name: (entry.get("version"), entry.get("state")) for name, entry in entries.items()} == {
        "untouched": (None, None),
        "ready": ("1", "READY"),
        "gone": ("1", "UNAVAILABLE"),
        "broken": ("1", "UNAVAILABLE"),
    }
    assert entries["gone"]["reason"] == "unloaded"
    assert "weights-are-missing" in entries["broken"]["reason"]
    assert serving(server) == {"ready"}


def test_index_shows_loading_and_unloading_while_other_models_come_and_go(lab, serve):
    lab.model("slow")
    lab.model("quick")
    server = serve(EXPLICIT)
    lab.hold("slow", "initialize")
    loading = later(load, server, "slow")
    lab.wait("initialize", "slow")
    assert states(server, "slow") == {"LOADING"}
    assert not healthy(server, "models/slow/ready") and refused(post_x(server, "slow"))
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.load_model("quick", client_timeout=PATIENCE)
    assert ask_grpc(server, "quick") == 1 and not loading.done()
    lab.release("slow", "initialize")
    loading.result(PATIENCE)
    lab.hold("slow", "finalize")
    unloading = later(unload, server, "slow")
    lab.wait("finalize", "slow")
    assert states(server, "slow") == {"UNLOADING"}
    assert refused(post_x(server, "slow")) and ask(server, "quick") == 1
    lab.release("slow", "finalize")
    unloading.result(PATIENCE)


def test_a_slow_load_over_grpc_does_not_hold_up_grpc_health_checks(lab, serve):
    lab.model("slow")
    server = serve(EXPLICIT)
    lab.hold("slow", "initialize")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        loading = later(client.load_model, "slow")
        lab.wait("initialize")
        try:
            assert client.is_server_live(client_timeout=4)
            assert client.get_model_repository_index(client_timeout=4).models[0].state == "LOADING"
        finally:
            lab.release("slow", "initialize")
            loading.result(PATIENCE)


# Overrides


def test_config_override_lasts_until_the_next_plain_load(lab, serve):
    lab.model("m")
    on_disk = (lab.repository / "m/config.pbtxt").read_text()
    server = serve(EXPLICIT)
    load(server, "m", {"config": override(add=40)})
    assert ask(server, "m") == 41
    assert failed(control(server, "load", "m", {"config": "{ not json"}))
    assert ask(server, "m") == 41
    load(server, "m")
    assert ask(server, "m") == 1
    assert (lab.repository / "m/config.pbtxt").read_text() == on_disk


def test_file_override_serves_a_model_that_is_in_no_repository(lab, serve):
    server = serve(EXPLICIT)
    files = {"file:7/model.py": encoded(lab.source(add=70))}
    assert failed(control(server, "load", "sent", files)), "files need a config beside them"
    load(server, "sent", {"config": override(), **files})
    assert ask(server, "sent", version=7) == 70
    assert list(lab.repository.iterdir()) == []
    unload(server, "sent")
    assert failed(control(server, "load", "sent"))


def test_file_override_cannot_write_outside_the_model_folder(lab, serve):
    server = serve(EXPLICIT)
    target = lab.folder / "escaped"
    upwards = "../" * 20 + str(target).lstrip("/")
    for name in (upwards, f"1/{upwards}"):
        files = {"file:1/model.py": encoded(lab.source()), f"file:{name}": encoded("text")}
        response = control(server, "load", "sent", {"config": override(), **files})
        assert not target.exists()
        assert failed(response), name
    assert lab.events() == []


@pytest.mark.beyond("Triton loads and runs a model from outside the repository")
def test_model_name_cannot_reach_outside_the_repository(lab, serve):
    lab.model("outside", into=lab.folder)
    server = serve(EXPLICIT)
    with grpcclient.InferenceServerClient(server.grpc) as client, pytest.raises(InferenceServerException):
        client.load_model("../lab/outside")
    assert lab.events() == [] and serving(server) == set()


# Reloading


def test_load_reloads_only_what_has_changed(lab, serve):
    lab.model("m", add=1)
    lab.forbid_bytecode("m")
    server = serve(EXPLICIT, "--load-model=m")
    load(server, "m")
    assert len(lab.events("initialize")) == 1
    lab.program("m", add=22)
    assert ask(server, "m") == 1
    load(server, "m")
    assert ask(server, "m") == 22
    lab.wait("finalized")
    assert len(lab.events("initialize")) == 2


@pytest.mark.beyond("Triton takes the __pycache__ that it wrote for an edit and restarts the model")
def test_the_servers_own_bytecode_files_do_not_count_as_a_change(lab, serve):
    lab.model("m")
    server = serve(EXPLICIT, "--load-model=m", env={"PYTHONDONTWRITEBYTECODE": ""})
    load(server, "m")
    assert len(lab.events("initialize")) == 1


def test_failed_reload_keeps_the_old_model_serving(lab, serve):
    lab.model("m", add=1)
    server = serve(EXPLICIT, "--load-model=m")
    for spoil in (
        lambda: lab.program("m", add=2, hooks=BROKEN),
        lambda: lab.put("m/1/model.py", "this is not Python"),
        lambda: lab.put("m/config.pbtxt", "no_such_field: {"),
    ):
        spoil()
        assert failed(control(server, "load", "m"))
        assert ask(server, "m") == 1 and states(server, "m") == {"READY"}
    assert len({entry["life"] for entry in lab.events("execute")}) == 1
    lab.model("m", add=3)
    load(server, "m")
    assert ask(server, "m") == 3


def test_version_policy_changes_take_effect_on_load(lab, serve):
    for version in (1, 2, 10):
        lab.program("m", add=version, version=version)
    lab.configure("m")
    server = serve(EXPLICIT, "--load-model=m")
    assert versions(server, "m") == {10} and refused(post_x(server, "m", version=2))
    for policy, expected in [("latest { num_versions: 2 }", {2, 10}), ("specific { versions: 1 }", {1})]:
        lab.configure("m", f"version_policy {{ {policy} }}")
        load(server, "m")
        until(lambda: versions(server, "m") == expected)
        assert ask(server, "m") == max(expected)
        for version in (1, 2, 10):
            response = post_x(server, "m", version=version)
            assert value(response) == version if version in expected else refused(response)


def test_instance_count_changes_without_restarting_the_instances_that_stay(lab, serve):
    lab.model("m", count=1)
    lab.forbid_bytecode("m")
    server = serve(EXPLICIT, "--load-model=m")
    lab.configure("m", count=3)
    load(server, "m")
    assert (len(lab.events("initialize")), len(lab.events("finalize"))) == (3, 0)
    lab.hold("m", "execute")
    answers = [later(ask, server, "m", x) for x in range(3)]
    assert len({entry["life"] for entry in lab.wait("execute", count=3)}) == 3
    lab.release("m", "execute")
    assert [answer.result(PATIENCE) for answer in answers] == [1, 2, 3]
    lab.configure("m", count=1)
    load(server, "m")
    lab.wait("finalized", count=2)
    assert ask(server, "m") == 1
    assert (len(lab.events("initialize")), len(lab.events("finalize"))) == (3, 2)


def test_concurrent_loads_and_unloads_of_one_model_end_in_a_consistent_state(lab, serve):
    lab.model("m")
    server = serve(EXPLICIT)

    def run(actions):
        return [control(server, action, "m") for action in actions]

    orders = [["load", "unload"] * 2, ["unload", "load"] * 2, ["load", "load", "unload", "load"]]
    for calls in [later(run, actions) for actions in orders]:
        assert all(response.status_code == 200 or refused(response) for response in calls.result(90))
    load(server, "m")
    assert ask(server, "m") == 1
    unload(server, "m")
    until(lambda: len(lab.events("finalized")) == len(lab.events("initialized")), SOON)
    lab.assert_orderly()


# Ensembles


def test_ensemble_brings_its_members_and_unload_dependents_takes_only_those(lab, serve):
    lab.model("own", add=1)
    lab.model("brought", add=10)
    lab.ensemble("chain", "own", "brought")
    server = serve(EXPLICIT, "--load-model=own")
    load(server, "chain")
    assert serving(server) == {"chain", "own", "brought"} and ask(server, "chain") == 11
    unload(server, "chain", {"unload_dependents": True})
    lab.wait("finalized", "brought")
    assert serving(server) == {"own"}
    load(server, "chain")
    unload(server, "chain")
    assert serving(server) == {"own", "brought"}


def test_ensemble_goes_and_returns_with_its_member(lab, serve):
    lab.model("first", add=1)
    lab.model("second", add=10)
    lab.ensemble("chain", "first", "second")
    server = serve(EXPLICIT, "--load-model=chain")
    unload(server, "second")
    until(lambda: serving(server) == {"first"})
    assert refused(post_x(server, "chain"))
    lab.program("second", add=200)
    load(server, "second")
    until(lambda: "chain" in serving(server))
    assert ask(server, "chain") == 201


def test_ensemble_with_a_missing_or_circular_member_is_refused(lab, serve):
    lab.ensemble("lacking", "absent")
    lab.ensemble("ping", "pong")
    lab.ensemble("pong", "ping")
    server = serve(EXPLICIT)
    assert failed(control(server, "load", "lacking"))
    assert failed(control(server, "load", "ping"))
    assert serving(server) == set()


# Several repositories


def test_several_repositories_are_merged_and_a_name_in_two_is_not_served(lab, serve, tmp_path):
    other = tmp_path / "other"
    lab.model("a", add=1)
    lab.model("b", add=2, into=other)
    lab.model("twice")
    lab.model("twice", into=other)
    server = serve(f"--model-repository={other}", "--exit-on-error=false", probe="live")
    until(lambda: states(server, "a") == states(server, "b") == {"READY"})
    assert (ask(server, "a"), ask(server, "b")) == (1, 2)
    assert refused(post_x(server, "twice")) and lab.events(name="twice") == []
    assert [(e["state"], bool(e["reason"])) for e in index(server) if e["name"] == "twice"] == [
        ("UNAVAILABLE", True)
    ]
    shutil.rmtree(lab.repository / "a")
    shutil.rmtree(other / "b")
    assert exit_status(serve(f"--model-repository={other}", probe=None)) > 0


# Starting


@pytest.mark.parametrize("strict", [True, False])
def test_strict_readiness_decides_whether_a_failed_model_makes_the_server_unready(lab, serve, strict):
    lab.model("good")
    lab.model("broken", hooks=BROKEN)
    server = serve("--exit-on-error=false", f"--strict-readiness={str(strict).lower()}", probe="live")
    until(lambda: serving(server) == {"good"} and states(server, "broken") == {"UNAVAILABLE"})
    assert ask(server, "good") == 1
    assert healthy(server, "health/ready") is not strict
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert client.is_server_ready() is not strict


def test_a_failed_model_stops_the_start_and_the_good_ones_are_finalized(lab, serve):
    lab.model("good")
    lab.model("broken", hooks=BROKEN)
    lab.hold("broken", "initialize")
    server = serve(probe=None)
    lab.wait("initialized", "good")
    server.segments()
    lab.release("broken", "initialize")
    assert exit_status(server) > 0
    assert "weights-are-missing" in server.log()
    assert_nothing_left(server)
    lab.assert_orderly("good")


def test_a_port_in_use_stops_the_start(serve):
    with socket.create_server((HOST, 0)) as taken:
        for endpoint in ("http", "grpc", "metrics"):
            assert exit_status(serve(f"--{endpoint}-port={taken.getsockname()[1]}", probe=None)) > 0, endpoint


@pytest.mark.beyond("Triton loads the models, then exits without finalizing them")
def test_a_port_in_use_leaves_no_model_unfinalized(lab, serve):
    lab.model("m")
    with socket.create_server((HOST, 0)) as taken:
        server = serve(f"--http-port={taken.getsockname()[1]}", probe=None)
        assert exit_status(server) > 0
    assert_nothing_left(server)
    assert len(lab.events("finalized")) == len(lab.events("initialized"))
