"""Decoupled models: any number of responses for each request."""

import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import DECOUPLED, config
from kit.rig import Rig
from kit.rig_models import COUNTER, SCRIPTED
from kit.waiting import until

AWAITING = """
class TritonPythonModel:
    async def execute(self, requests):
        sender, n = requests[0].get_response_sender(), number(requests[0])
        while closed("awaiting", n):
            await asyncio.sleep(0.01)
        sender.send(reply(Y=n), flags=FINAL)
"""
# Sends one response in each execution, and has the request scheduled again until it has sent X.
ITERATIVE = """
class TritonPythonModel:
    sent = {}

    def execute(self, requests):
        note("iterative", [r.request_id() for r in requests])
        for request in requests:
            count = self.sent[request.request_id()] = self.sent.get(request.request_id(), 0) + 1
            last = count == number(request)
            if not last:
                request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
            request.get_response_sender().send(reply(Y=count), flags=FINAL if last else 0)
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("decoupled")) as rig:
        rig.add("counter", config(DECOUPLED), COUNTER)
        rig.add("scripted", config(DECOUPLED), SCRIPTED)
        rig.add("awaiting", config(DECOUPLED), AWAITING)
        rig.add("iterative", config(DECOUPLED, "sequence_batching { iterative_sequence: true }"), ITERATIVE)
        rig.add("plain", config("sequence_batching { iterative_sequence: true }"), SCRIPTED)
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)


@pytest.mark.parametrize("count", [0, 1, 100])
def test_responses_arrive_in_order_and_an_empty_one_ends_them(rig, count):
    *replies, last = rig.stream().send("counter", count, id="job").until_final()
    assert [reply.y for reply in replies] == list(range(count))
    assert all(reply.parameters["triton_final_response"] is False for reply in replies)
    assert (last.code, last.outputs) == ("OK", {})
    assert {reply.id for reply in [*replies, last]} == {"job"}


def test_the_empty_final_response_is_sent_only_on_request(rig):
    replies = rig.stream().send("counter", 2, triton_enable_empty_final_response=False).finish()
    assert [reply.y for reply in replies] == [0, 1]


def test_the_final_flag_can_ride_on_the_last_response(rig):
    rig.script("s = request.get_response_sender(); s.send(reply(Y=1)); s.send(reply(Y=2), flags=FINAL)")
    replies = rig.stream().send("scripted", 0).finish()
    assert [(reply.y, reply.final) for reply in replies] == [(1, False), (2, True)]


def test_a_response_is_delivered_while_execute_still_runs(rig):
    rig.script(
        "s = request.get_response_sender(); s.send(reply(Y=1)); pause('scripted', 0); s.send(flags=FINAL)"
    )
    with rig.gate("scripted", 0):
        stream = rig.stream().send("scripted", 0)
        assert stream.next().y == 1
    assert stream.next().final


def test_send_takes_a_snapshot_of_the_array(rig):
    rig.script("""
        sender, buffer = request.get_response_sender(), np.zeros((1, 1), np.int32)
        for value in range(20):
            buffer[0, 0] = value
            sender.send(reply(Y=buffer))
        sender.send(flags=FINAL)
    """)
    assert rig.stream().send("scripted", 0).values() == list(range(20))


def test_a_later_request_can_finish_first(rig):
    with rig.gate("counter", 1):
        stream = rig.stream().send("counter", 2, id="slow")
        assert stream.next().y == 0
        assert [reply.id for reply in stream.send("counter", 1, id="quick").until_final()] == [
            "quick",
            "quick",
        ]
    assert [reply.id for reply in stream.until_final()] == ["slow", "slow"]


def test_async_execute_overlaps_requests_in_one_instance(rig):
    with rig.gate("awaiting", 1):
        stream = rig.stream().send("awaiting", 1).send("awaiting", 2)
        assert stream.values() == [2]
    assert stream.values() == [1]


def test_an_error_response_need_not_be_the_last(rig):
    rig.script("""
        sender = request.get_response_sender()
        sender.send(refuse("hiccup"))
        sender.send(reply(Y=1), flags=FINAL)
    """)
    error, last = rig.stream().send("scripted", 0, id="job").finish()
    assert error.failed("ERROR", "hiccup") and (error.id, error.final) == ("job", False)
    assert (last.y, last.final) == (1, True)


@pytest.mark.parametrize(
    ("body", "word"),
    [("raise ValueError('gremlin')", "gremlin"), ("return [reply(Y=1)]", "None")],
    ids=["raises", "returns a list"],
)
def test_a_failed_execute_ends_the_request_but_not_the_stream(rig, body, word):
    rig.script(body)
    stream = rig.stream()
    [error] = stream.send("scripted", 0).until_final()
    assert error.failed("ERROR", word)
    assert stream.send("counter", 1).values() == [0]


def test_the_sender_refuses_misuse(rig):
    rig.script("""
        sender = request.get_response_sender()
        nothing = raised(sender.send)
        sender.send(reply(Y=1), flags=FINAL)
        note("misuse", [nothing, raised(lambda: sender.send(reply(Y=2)))])
    """)
    assert [reply.y for reply in rig.stream().send("scripted", 0).finish()] == [1]
    assert until(lambda: rig.journal("misuse")) == [["TritonModelException"] * 2]


def test_only_a_stream_can_carry_a_decoupled_request(rig):
    response = rig.post("counter", 1)
    assert response.status_code == 501
    assert "decoupled" in response.json()["error"]
    assert rig.infer("counter", 1).failed("UNIMPLEMENTED", "decoupled")


def test_the_sender_sees_a_cancelled_stream(rig):
    with rig.gate("counter", 1):
        stream = rig.stream().send("counter", 2)
        assert stream.next().y == 0
        stream.cancel()
        assert until(lambda: rig.journal("counter")) == ["cancelled"]
    assert rig.stream().send("counter", 2).values() == [0, 1]


def test_a_rescheduled_request_is_executed_again(rig):
    assert rig.stream().send("iterative", 3, id="job").values() == [1, 2, 3]
    assert rig.journal("iterative") == [["job"]] * 3


def test_a_plain_model_returns_none_for_a_rescheduled_request(rig):
    body = """
        self.flags = [*getattr(self, "flags", []), request.flags()]
        if len(self.flags) < 3:
            request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
            return [None]
        return [reply(Y=np.array([[number(request), *self.flags]], np.int32))]
    """
    rig.script(body, "plain")
    assert rig.infer("plain", 7)["Y"] == [[7, 1, 0, 0]]
