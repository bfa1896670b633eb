"""Ensembles: graphs of models joined by tensors."""

import time

import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import DECOUPLED, config, ensemble, port, step
from kit.rig import Rig
from kit.rig_models import COUNTER, SCRIPTED
from kit.waiting import until

# Y = X - W, where an absent W counts as 100.
SUBTRACT = """
class TritonPythonModel:
    def execute(self, requests):
        has_w = lambda request: pb.get_input_tensor_by_name(request, "W") is not None
        return [reply(Y=array(r) - (array(r, "W") if has_w(r) else 100)) for r in requests]
"""
OPTIONAL_W = port("input", "W", "optional: true")
ENSEMBLES = {
    "chain": ensemble(step("increment", "doubled", "Y"), step("double", "X", "doubled")),
    "diamond": ensemble(
        step("double", "X", "a"), step("increment", "X", "b"), step("subtract", {"X": "a", "W": "b"}, "Y")
    ),
    "fork": ensemble(step("double", "X", "Y"), step("increment", "X", "Z"), extra=port("output", "Z")),
    "tapped": ensemble(step("double", "X", "Z"), step("increment", "Z", "Y"), extra=port("output", "Z")),
    "nested": ensemble(step("chain", "X", "t"), step("chain", "t", "Y")),
    "optional": ensemble(step("subtract", {"X": "X", "W": "W"}, "Y"), extra=OPTIONAL_W),
    "streaming": ensemble(step("counter", "X", "t"), step("double", "t", "Y")),
    "wrapper": ensemble(step("scripted", "X", "t"), step("increment", "t", "Y")),
    "pooled": ensemble(step("pairs", "X", "Y")),
    "conversation": ensemble(step("double", "X", "t"), step("stateful", "t", "Y")),
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("ensembles")) as rig:
        rig.add("double", config(times=2))
        rig.add("increment", config("dynamic_batching {}", plus=1))
        rig.add("subtract", config(OPTIONAL_W), SUBTRACT)
        rig.add("counter", config(DECOUPLED), COUNTER)
        rig.add("scripted", config(), SCRIPTED)
        rig.add("pairs", config("dynamic_batching { max_queue_delay_microseconds: 60000000 }", batch=8))
        rig.add("stateful", config("sequence_batching { max_sequence_idle_microseconds: 60000000 }"))
        for name, configuration in ENSEMBLES.items():
            rig.add(name, configuration)
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)


def test_steps_run_in_the_order_of_their_data_not_of_the_file(rig):
    assert rig.infer("chain", [[1, 2], [3, 4]])["Y"] == [[3, 5], [7, 9]]
    assert rig.post("chain", 5).json()["model_name"] == "chain"


def test_branches_run_side_by_side_and_join(rig):
    with rig.gate("double", 10), rig.gate("increment", 10):
        call = rig.submit("diamond", 10)
        rig.reached("double", 10)
        rig.reached("increment", 10)
    assert call.reply().y == 9


def test_an_output_can_also_feed_a_step(rig):
    reply = rig.infer("tapped", 4)
    assert (reply["Z"], reply["Y"]) == ([[8]], [[9]])


def test_a_step_that_no_requested_output_needs_is_skipped(rig):
    reply = rig.infer("fork", 4, outputs=["Z"])
    assert (set(reply.outputs), reply["Z"]) == ({"Z"}, [[5]])
    assert rig.seen("double") == []


def test_an_ensemble_can_be_a_step(rig):
    assert rig.infer("nested", 1).y == 7


def test_an_optional_input_may_be_left_out(rig):
    assert rig.infer("optional", {"X": 5, "W": 2}).y == 3
    assert rig.infer("optional", 5).y == -95


def test_requests_do_not_wait_for_one_another(rig):
    with rig.gate("increment", 2):
        first = rig.submit("chain", 1)
        rig.reached("increment", 2)
        second = rig.submit("chain", 5)
        rig.reached("double", 5)
    assert (first.reply().y, second.reply().y) == (3, 11)


def test_a_step_is_batched_with_direct_requests_to_its_model(rig):
    calls = [rig.submit("pooled", [[1]] * 4), rig.submit("pairs", [[2]] * 4)]
    assert [call.reply()["Y"] for call in calls] == [[[1]] * 4, [[2]] * 4]
    assert [sorted(batch) for batch in rig.batches("pairs")] == [[1, 2]]


def test_id_parameters_and_sequence_flags_reach_every_step(rig):
    assert rig.infer("conversation", 1, id="job", sequence_id=8, sequence_start=True, tone="dry").y == 2
    assert rig.infer("conversation", 2, sequence_id=8, sequence_end=True).y == 4
    for model in ("double", "stateful"):
        seen = [(e["ids"], e["sequences"], e["flags"], e["parameters"]) for e in rig.journal(model)]
        assert seen == [(["job"], [8], [1], [{"tone": "dry"}]), ([""], [8], [2], [{}])]


def test_the_ensemble_and_its_steps_are_each_counted(rig):
    def counts():
        return [
            rig.statistics(name)["inference_stats"]["success"]["count"]
            for name in ("nested", "chain", "double")
        ]

    before = counts()
    assert rig.infer("nested", 1).y == 7
    until(lambda: [now - then for now, then in zip(counts(), before, strict=True)] == [1, 2, 2])


@pytest.mark.parametrize("count", [0, 5])
def test_each_response_of_a_decoupled_step_flows_on(rig, count):
    assert rig.stream().send("streaming", count).values() == list(range(0, 2 * count, 2))


def test_a_decoupled_step_makes_the_ensemble_decoupled(rig):
    assert rig.get("streaming", "config").json()["model_transaction_policy"] == {"decoupled": True}
    assert rig.infer("streaming", 1).failed("UNIMPLEMENTED", "decoupled")


def test_the_error_of_a_step_keeps_its_code_and_stops_later_steps(rig):
    rig.script("return [refuse('misplaced', pb.TritonError.NOT_FOUND)]")
    reply = rig.infer("wrapper", 1)
    assert reply.failed("NOT_FOUND", "misplaced") and "wrapper" in reply.error
    assert rig.seen("increment") == []


@pytest.mark.parametrize(
    "response", ["reply()", "reply(Y=np.zeros((1, 1), np.float32))"], ids=["none", "wrong type"]
)
def test_an_unusable_output_of_a_step_is_an_error(rig, response):
    rig.script(f"return [{response}]")
    assert rig.infer("wrapper", 1).code == "INVALID_ARGUMENT"
    assert rig.seen("increment") == []


def test_cancellation_stops_the_later_steps(rig):
    with rig.gate("double", 1):
        call = rig.submit("chain", 1)
        rig.reached("double", 1)
        call.cancel()
        time.sleep(1.5)  # a cancellation has no acknowledgement to wait for
    assert rig.infer("chain", 5).y == 11
    assert rig.seen("increment") == [10]


BROKEN = {
    "missing_model": ensemble(step("nowhere", "X", "Y")),
    "missing_version": ensemble(step("double", "X", "Y", version=9)),
    "unwritten_output": ensemble(step("double", "X", "t")),
    "unknown_port": ensemble(step("double", {"X": "X", "NO_SUCH": "X"}, "Y")),
    "two_writers": ensemble(step("double", "X", "Y"), step("increment", "X", "Y")),
    "tensor_cycle": ensemble(step("subtract", {"X": "X", "W": "Y"}, "t"), step("double", "t", "Y")),
    "contains_itself": ensemble(step("contains_itself", "X", "Y")),
    "type_mismatch": ensemble(step("double", "X", "Y")).replace("TYPE_INT32", "TYPE_FP32"),
    "batch_too_large": ensemble(step("double", "X", "Y"), batch=9),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_graph_fails_to_load_and_harms_nothing(rig, name):
    rig.add(name, BROKEN[name])
    assert rig.load(name).status_code in (400, 500)
    assert not rig.ready(name)
    assert rig.infer("chain", 1).y == 3


def test_steps_are_loaded_with_the_ensemble_and_a_step_can_pin_a_version(rig):
    for version in (1, 2):
        source = f"class TritonPythonModel:\n def execute(self, r): return [reply(Y=number(r[0]) * 10 + {version})]"
        rig.add("digit", config("version_policy { all {} }"), source, version)
    rig.deploy("digits", ensemble(step("digit", "X", "t", version=1), step("digit", "t", "Y")))
    assert rig.infer("digits", 0).y == 12


def test_an_ensemble_follows_the_availability_of_its_steps(rig):
    rig.add("part", config(plus=1))
    rig.deploy("whole", ensemble(step("part", "X", "Y")))
    rig.unload("part")
    until(lambda: not rig.ready("whole"))
    rig.deploy("part", config(plus=2))
    until(lambda: rig.ready("whole"))
    assert rig.infer("whole", 1).y == 3
