"""A gate whose sample is a recording, across restarts."""

import shutil

import pytest
import requests

from kit.command import finish, start
from kit.flags import LOAD_ALL
from kit.lab import Lab, ask
from kit.metrics import metric
from kit.repository import parameters
from kit.rest import assert_error, index, infer, load, ok, request_load, tensor, unload, versions
from kit.server import Server
from kit.waiting import PATIENCE, until


def gate(**settings) -> str:
    return parameters(**{f"despina.gate.{key}": text for key, text in {"tolerance": 0, **settings}.items()})


def refusals(server):
    return [metric(server, f"despina_gate_{name}", model="m") for name in ("refusals_total", "refused")]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Version 1 adds 1 in three requests. Version 2, which adds 5, answered the first request and the last ones."""
    folder = tmp_path_factory.mktemp("recorded")
    lab = Lab(folder / "models")
    lab.model("m", config="version_policy { all {} }")
    lab.program("m", add=5, version=2)
    path = folder / "traffic.rec"
    with Server(lab.repository, f"--record-traffic={path}", "--record-rate=1000").wait() as server:
        for version in (2, 1, 1):
            ask(server, "m", 7, version=version)
        classes = [{"name": "Y", "parameters": {"classification": 1}}]
        ok(infer(server, "m/versions/1", tensor("X", "INT32", [3]), outputs=classes))
        for x in range(5):
            ask(server, "m", x)
        assert server.stop() == 0
    return path


def test_a_refused_version_stays_refused_at_a_start_until_it_is_accepted(lab, serve, recording):
    lab.model("m", config=gate(recording=recording, max_drifted_percent=70))
    lab.program("m", add=5, version=2)
    lab.program("m", add=6, version=3)
    server = serve(*LOAD_ALL)
    assert (versions(server, "m"), ask(server, "m")) == ({1}, 1)
    (newest,) = [each for each in index(server) if each["version"] == "3"]
    assert newest["state"] == "UNAVAILABLE" and "3 of 3 recorded requests drifted" in newest["reason"]
    assert refusals(server) == [[1], [1]]

    unload(server, "m")
    assert refusals(server) == [[], []]
    lab.configure("m", gate(recording=recording, accept="2: retrained"))
    assert_error(request_load(server, "m"), 400, "in 'despina.gate.accept'")
    assert (versions(server, "m"), ask(server, "m")) == ({2}, 5)
    lab.configure("m", gate(recording=recording, accept="2, 3"))
    load(server, "m")
    assert (ask(server, "m"), refusals(server)) == (6, [[1], [0]])
    assert server.stop() == 0
    lab.assert_orderly()


def test_a_load_on_demand_is_judged_by_a_recording_that_was_cut(lab, serve, recording, repository):
    split = parameters(**{"despina.traffic": "1:0,2:100"})
    lab.model("m", config=gate(recording="sample.rec") + split)
    lab.program("m", add=5, version=2)
    (repository / "m/sample.rec").write_bytes(recording.read_bytes()[:-40])
    server = serve("--model-control-mode=on-demand")
    assert ask(server, "m") == 1
    assert "is cut short" in server.log() and refusals(server) == [[1], [1]]


def test_nothing_goes_live_without_a_usable_recording_or_a_version_that_passes(
    lab, serve, recording, repository
):
    lab.model("m", config=gate(recording="sample.rec"))
    lab.model("other", config=gate(recording="sample.rec"))
    shutil.copy(recording, repository / "other/sample.rec")
    sample = repository / "m/sample.rec"
    server = serve("--model-control-mode=explicit")
    assert_error(request_load(server, "m"), 400, "cannot read the recording")
    for content, why in [(b"", "holds no request to model 'm'"), (b"name,x\n", "is not a recording")]:
        sample.write_bytes(content)
        assert_error(request_load(server, "m"), 400, why)
    lab.model("worded", config=gate(recording=recording, accept="yes"))
    report = finish(start("check", repository), 1)
    for problem in ("is not a recording", "no request to model 'other'", "must list the versions"):
        assert problem in report

    shutil.copy(recording, sample)
    lab.program("m", add=5)
    assert_error(request_load(server, "m"), 400, "3 of 3 recorded requests")
    assert versions(server, "m") == set()
    lab.program("m")
    load(server, "m")
    assert refusals(server) == [[4], [0]]
    unload(server, "m")
    load(server, "m")
    assert refusals(server) == [[0], [0]]


def test_earlier_versions_keep_their_split_their_override_and_their_agent(lab, serve, recording, tmp_path):
    """Version 3 is refused, and 2 is accepted but has no share."""
    agent = tmp_path / "agents/unpack/agent"
    agent.parent.mkdir(parents=True)
    agent.write_text('#!/bin/sh -e\ncd "$1"\nmv 1/packed 1/model.py\nsed -i /_agents/d config.pbtxt\n')
    agent.chmod(0o755)
    config = 'model_repository_agents { agents { name: "unpack" } }\n' + gate(recording=recording, accept="2")
    lab.put("m/1/packed", lab.source())
    lab.program("m", add=5, version=2)
    lab.program("m", add=6, version=3)
    stored = tmp_path / "overrides.json"
    stored.write_text('{"overrides": [{"model": "m", "traffic": "3:100"}]}')
    flags = f"--traffic-overrides-file={stored}", f"--repoagent-directory={tmp_path}/agents"
    server = serve("--model-control-mode=explicit", *flags)

    def answers_after_a_cold_load(traffic):
        unload(server, "m")
        lab.configure("m", config + parameters(**{"despina.traffic": traffic}))
        assert_error(request_load(server, "m"), 400, "version 3: the update was refused")
        return {ask(server, "m") for _ in range(4)}

    assert answers_after_a_cold_load("1:100,2:0") == {1}
    assert "sets aside the traffic '3:100'" in server.log()
    ok(requests.post(f"{server.url}/v2/models/m/traffic", json={"traffic": "1:100"}, timeout=PATIENCE))
    assert answers_after_a_cold_load("") == {1}
    ok(requests.delete(f"{server.url}/v2/models/m/traffic", timeout=PATIENCE))
    assert answers_after_a_cold_load("1:90,2:0,3:10") == {1}


def test_a_shadow_is_judged_when_it_is_promoted(lab, serve):
    lab.model("m", config=gate() + parameters(**{"despina.traffic": "1:100", "despina.shadow": "2"}))
    lab.program("m", add=5, version=2)
    server = serve(*LOAD_ALL)
    until(lambda: versions(server, "m") == {1, 2})  # A shadow that is slow to start joins later.
    assert (ask(server, "m"), ask(server, "m", version=2)) == (1, 5)
    promoted = parameters(**{"despina.traffic": "1:0,2:100"})
    # The second changes the shadow's own configuration, and its own answers must not vouch for it.
    for settings in (gate(), gate(max_requests=8)):
        lab.configure("m", settings + promoted)
        assert_error(request_load(server, "m"), 400, "version 2: the update was refused")
        assert ask(server, "m") == 1
    lab.configure("m", gate(accept="retrained") + promoted)
    load(server, "m")
    assert ask(server, "m") == 5
