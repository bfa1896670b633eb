"""Gated updates with real workers."""

import shutil

from kit.command import finish, start
from kit.flags import LOAD_ALL
from kit.lab import ask
from kit.metrics import metrics_page
from kit.repository import DECOUPLED
from kit.rest import assert_error, events, index, load, post, request_load, statistics, versions
from kit.waiting import eventually, until

SECRET = 7654321
RAISES = "def on_execute(self, requests, inputs): raise ValueError(f'cannot take {inputs[0]}')"
CRASHES = "def on_execute(self, requests, inputs): os._exit(1)"
HANGS = "def on_execute(self, requests, inputs): time.sleep(600)"
ONE_DIFFERS = (
    "def on_execute(self, requests, inputs): return [self.reply(x + 1 + 9 * (x == 3)) for x in inputs]"
)
STREAMS = """
def on_execute(self, requests, inputs):
    sender = requests[0].get_response_sender()
    for y in range(self.add):
        sender.send(self.reply([y]))
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def gate(**settings) -> str:
    return "\n".join(
        f'parameters {{ key: "despina.gate.{key}" value {{ string_value: "{text}" }} }}'
        for key, text in settings.items()
    )


def assert_refused(server, name, why):
    response = request_load(server, name)
    assert_error(response, 400, why)
    (entry,) = [each for each in index(server, ready=True) if each["name"] == name]
    assert why in entry["reason"] and "despina.gate.accept" in entry["reason"]
    assert str(SECRET)[:5] not in entry["reason"] + response.text


def test_a_bad_update_is_refused_and_an_intended_one_is_let_through(lab, serve):
    lab.model("m", config=gate(tolerance=2))
    lab.ensemble("chain", "m")
    server = serve(*LOAD_ALL, "--model-load-retry-count=2")
    lab.program("m", add=10)
    load(server, "m")
    assert "not checked, because no request has been sampled" in server.log()
    assert ask(server, "chain", SECRET) == SECRET + 10

    for change, why in [
        ({"add": 13}, "1 of 1 recent requests drifted past the tolerance: output 'Y' moved by up to 3"),
        ({"hooks": RAISES}, "now fails with INTERNAL"),
    ]:
        lab.program("m", **change)
        assert_refused(server, "m", why)
    assert len(lab.events("initialize")) == 4
    eventually(lambda: len(lab.events("finalized")), 3)
    lab.program("m", hooks=CRASHES)
    assert_refused(server, "m", "now fails")
    lab.model("m", hooks=HANGS, config=gate(tolerance=2, timeout_secs=1))
    assert_refused(server, "m", "took more than 1 s")
    lab.model("m", config=gate(tolerance="any") + ' input { name: "MORE" data_type: TYPE_INT32 dims: 1 }')
    assert_refused(server, "m", "no longer fits")
    assert ask(server, "chain") == 10

    lab.model("m", add=12, config=gate(tolerance=2))
    load(server, "m")
    lab.program("m", add=15)  # The sample has been handed on.
    assert_refused(server, "m", "2 of 2")
    lab.configure("m", gate(tolerance=2, accept="retrained"))
    load(server, "m")
    assert ask(server, "chain") == 15
    lab.program("m", add=20)
    assert_refused(server, "m", "moved by up to 5")


def test_replays_leave_the_statistics_and_the_cache_alone(lab, serve):
    config = "max_batch_size: 4 dynamic_batching {} response_cache { enable: true }\n"
    lab.model("m", config=config + gate(tolerance=0, max_requests=4, max_drifted_percent=25))
    server = serve(*LOAD_ALL, "--cache-config=local,size=1048576")
    for x in range(4):
        ask(server, "m", x, shape=(1, 1))
    eventually(lambda: statistics(server, "m")["execution_count"], 4)

    def counts():
        lines = metrics_page(server).splitlines()
        return statistics(server, "m"), [
            x for x in lines if x.startswith(("nv_inference", "nv_cache", "despina_batch"))
        ]

    before = counts()
    lab.program("m", hooks=ONE_DIFFERS)
    load(server, "m")
    assert lab.executed() == [0, 1, 2, 3] * 2
    assert counts() == before
    assert ask(server, "m", 3, shape=(1, 1)) == 13
    assert lab.executed()[8:] == [3]
    eventually(lambda: statistics(server, "m")["execution_count"], 5)


def test_polling_gates_a_new_version_of_a_stream_but_not_a_return_to_the_old(lab, serve, repository):
    lab.model("m", add=2, hooks=STREAMS, config=DECOUPLED + gate(tolerance=0))
    server = serve("--model-control-mode=poll", "--repository-poll-secs=1")

    def responses():
        return len(events(post(server, "/v2/models/m/generate_stream", {"X": 1})))

    assert responses() == 2
    lab.program("m", add=3, hooks=STREAMS, version=2)
    until(lambda: any("another number of responses" in each.get("reason", "") for each in index(server)))
    assert (versions(server, "m"), responses()) == ({1}, 2)
    lab.configure("m", DECOUPLED + gate(tolerance=0, accept=2))
    eventually(lambda: versions(server, "m"), {2})
    assert responses() == 3
    shutil.move(repository / "m" / "2", lab.folder)
    eventually(lambda: versions(server, "m"), {1})


def test_bad_parameters_fail_the_load_and_the_check(lab, serve, repository):
    lab.model("m", config=gate(tolerance="1,5"))
    assert "must be a distance" in finish(start("check", repository), status=1)
    assert_error(request_load(serve(LOAD_ALL[0]), "m"), 400, "must be a distance")
