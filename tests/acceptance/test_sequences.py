"""The sequence batcher: routing, control inputs, the backlog and implicit state."""

import itertools
import time

import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import config, instances, port, sequences
from kit.rig import Rig

START, END = {"sequence_start": True}, {"sequence_end": True}
WHOLE = {**START, **END}


def control(name, kind, values):
    return f'control_input {{ name: "{name}" control {{ kind: CONTROL_SEQUENCE_{kind} {values} }} }}'


CONTROLS = (
    control("START", "START", "int32_false_true: [3, 7]"),
    control("END", "END", "fp32_false_true: [0, 0.5]"),
    control("READY", "READY", "bool_false_true: [false, true]"),
    control("ID", "CORRID", "data_type: TYPE_UINT64"),
)
MODELS = {
    "direct": config(sequences("direct {}", *CONTROLS), batch=2),
    "oldest": config(sequences("oldest { max_candidate_sequences: 4 }", *CONTROLS), batch=4),
    "named": config(sequences(control("ID", "CORRID", "data_type: TYPE_STRING")), batch=2),
    "spread": config(sequences(), instances(2), batch=1),
    "single": config(sequences(), batch=1),
    "narrow": config(sequences("oldest { max_candidate_sequences: 1 }"), batch=4),
    "forgetful": config(sequences(idle_us=300_000), batch=1),
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("sequences")) as rig:
        for name, configuration in MODELS.items():
            rig.add(name, configuration)
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)


_ids = itertools.count(1)


@pytest.fixture
def ids():
    """Four sequence ids that no other test uses."""
    return [next(_ids) for _ in range(4)]


def controls(rig, model, *names):
    """The named control values of each request that the model has received, batch by batch."""
    return [
        [tuple(inputs[name][0][0] for name in names) for inputs in entry["inputs"]]
        for entry in rig.journal(model)
    ]


@pytest.mark.parametrize("model", ["direct", "oldest"])
def test_control_inputs_carry_the_configured_values(rig, model):
    big = 2**63 - 1
    for value, flags in enumerate((START, {}, END, WHOLE)):
        assert rig.infer(model, value, sequence_id=big, **flags).y == value
    assert [batch[-1] for batch in controls(rig, model, "START", "END", "READY", "ID")] == [
        (7, 0, True, big),
        (3, 0, True, big),
        (3, 0.5, True, big),
        (7, 0.5, True, big),
    ]
    assert [entry["flags"][-1] for entry in rig.journal(model)] == [1, 0, 2, 3]


def test_string_ids_over_both_protocols(rig):
    assert rig.infer("single", 1, sequence_id="caf\u00e9", **START).y == 1
    assert rig.post("single", 2, sequence_id="caf\u00e9", **END).ok
    assert [entry["sequences"] for entry in rig.journal("single")] == [["caf\u00e9"]] * 2


@pytest.mark.beyond("Triton 2.51 pads this control tensor, and its Python backend then refuses it")
def test_a_string_id_as_a_control_input(rig):
    assert rig.infer("named", 1, sequence_id="chat", **WHOLE).y == 1
    assert controls(rig, "named", "ID") == [[("chat",)]]


def test_a_string_id_differs_from_the_number_it_spells(rig, ids):
    assert rig.infer("spread", 1, sequence_id=ids[0], **START).y == 1
    assert rig.infer("spread", 2, sequence_id=str(ids[0])).failed("INVALID_ARGUMENT", "START")
    assert rig.infer("spread", 3, sequence_id=ids[0], **END).y == 3


@pytest.mark.parametrize(
    ("inputs", "options", "word"),
    [
        (1, {}, "correlation"),
        (1, {"sequence_id": 0, **WHOLE}, "correlation"),
        (1, {"sequence_id": 10**9}, "START"),
        ([[1], [2]], {"sequence_id": 10**9, **WHOLE}, "batch"),
        pytest.param(
            1, {"sequence_id": "text", **WHOLE}, "STRING", marks=pytest.mark.beyond("added after 2.51")
        ),
    ],
    ids=["no id", "zero id", "never started", "two rows", "id of the wrong type"],
)
def test_malformed_requests_are_refused(rig, inputs, options, word):
    assert rig.infer("direct", inputs, **options).failed("INVALID_ARGUMENT", word)
    assert rig.seen("direct") == []


def test_an_ended_sequence_takes_no_more_requests(rig, ids):
    assert rig.infer("single", 1, sequence_id=ids[0], **WHOLE).y == 1
    assert rig.post("single", 2, sequence_id=ids[0]).status_code == 400


def test_a_second_start_restarts_the_sequence_in_its_slot(rig, ids):
    for value, flags in enumerate((START, START, END)):
        assert rig.infer("single", value, sequence_id=ids[0], **flags).y == value
    assert [entry["flags"] for entry in rig.journal("single")] == [[1], [1], [2]]


def test_an_error_from_the_model_does_not_end_the_sequence(rig, ids):
    assert rig.infer("single", -1, sequence_id=ids[0], **START).failed("INVALID_ARGUMENT", "negative")
    assert rig.infer("single", 2, sequence_id=ids[0], **END).y == 2


def test_a_sequence_stays_on_one_instance(rig, ids):
    for flags, order in ((START, ids[:2]), ({}, ids[1::-1]), ({}, ids[1::-1]), (END, ids[:2])):
        for sequence in order:
            assert rig.infer("spread", 1, sequence_id=sequence, **flags).y == 1
    pairs = {(entry["sequences"][0], entry["instance"]) for entry in rig.journal("spread")}
    assert len(pairs) == len({instance for _, instance in pairs}) == 2


def test_direct_keeps_each_sequence_in_its_row_and_pads_the_rows_before_it(rig, ids):
    first, second = ids[:2]
    for sequence, flags in ((first, START), (second, START), (first, {}), (second, END), (first, END)):
        assert rig.infer("direct", 1, sequence_id=sequence, **flags).y == 1
    ready = [[is_ready for (is_ready,) in batch] for batch in controls(rig, "direct", "READY")]
    assert ready == [[True], [False, True], [True], [False, True], [True]]


@pytest.mark.parametrize("model", ["direct", "oldest"])
def test_a_batch_mixes_sequences_but_never_repeats_one(rig, ids, model):
    a, b = ids[:2]
    assert rig.infer(model, 9, sequence_id=a, **START).y == 9
    with rig.busy(model, 1, sequence_id=a):
        waiting = [(2, a, {}), (3, a, END), (11, b, START), (12, b, END)]
        calls = [
            rig.enqueue(model, value, sequence_id=sequence, **flags) for value, sequence, flags in waiting
        ]
    assert [call.reply().y for call in calls] == [2, 3, 11, 12]
    batches = [[x for x, ready in batch if ready] for batch in controls(rig, model, "X", "READY")]
    assert all(len({x // 10 for x in batch}) == len(batch) for batch in batches)
    assert sorted((x for batch in batches for x in batch), key=lambda x: x // 10) == [9, 1, 2, 3, 11, 12]


def test_oldest_batches_sequences_by_arrival_without_padding(rig, ids):
    for sequence in ids:
        assert rig.infer("oldest", 9, sequence_id=sequence, **START).y == 9
    with rig.reset().busy("oldest", sequence_id=ids[0], **END):
        calls = [rig.enqueue("oldest", value, sequence_id=ids[value], **END) for value in (3, 1, 2)]
    assert [call.reply().y for call in calls] == [3, 1, 2]
    assert rig.batches("oldest") == [[0], [3, 1, 2]]


@pytest.mark.parametrize("model", ["single", "narrow"])
def test_sequences_without_a_slot_wait_their_turn_in_the_backlog(rig, ids, model):
    assert rig.infer(model, 1, sequence_id=ids[0], **START).y == 1
    waiting = [(3, ids[1], START), (5, ids[2], WHOLE), (4, ids[1], END)]
    calls = [rig.enqueue(model, value, sequence_id=sequence, **flags) for value, sequence, flags in waiting]
    assert calls[0].unanswered()
    assert rig.infer(model, 2, sequence_id=ids[0], **END).y == 2
    assert [call.reply().y for call in calls] == [3, 5, 4]
    assert rig.seen(model) == [1, 2, 3, 4, 5]


def test_a_request_times_out_in_the_backlog(rig, ids):
    assert rig.infer("single", 1, sequence_id=ids[0], **START).y == 1
    assert rig.infer("single", 2, sequence_id=ids[1], timeout=50_000, **WHOLE).failed(
        "UNAVAILABLE", "timeout"
    )
    assert rig.infer("single", 3, sequence_id=ids[0], **END).y == 3
    assert rig.seen("single") == [1, 3]


def test_an_idle_sequence_loses_its_slot_and_the_model_is_not_told(rig, ids):
    assert rig.infer("forgetful", 1, sequence_id=ids[0], **START).y == 1
    assert rig.infer("forgetful", 2, sequence_id=ids[1], **WHOLE).y == 2
    assert rig.infer("forgetful", 3, sequence_id=ids[0]).failed("INVALID_ARGUMENT", "START")
    assert rig.batches("forgetful") == [[1], [2]]


def test_cancelling_a_waiting_request_ends_its_sequence(rig, ids):
    with rig.busy("single", sequence_id=ids[0], **START):
        rig.enqueue("single", 1, sequence_id=ids[0]).cancel()
        time.sleep(1.5)  # a cancellation has no acknowledgement to wait for
    assert rig.infer("single", 2, sequence_id=ids[1], **WHOLE).y == 2
    assert rig.seen("single") == [0, 2]


@pytest.mark.onnx
@pytest.mark.parametrize("strategy", ["direct", "oldest"])
def test_implicit_state_is_kept_for_each_sequence(rig, ids, strategy):
    from onnx import TensorProto, helper, save

    def column(*names):
        return [helper.make_tensor_value_info(name, TensorProto.INT32, ["batch", 1]) for name in names]

    nodes = [helper.make_node("Add", ["X", "SUM"], ["Y"]), helper.make_node("Identity", ["Y"], ["NEXT_SUM"])]
    graph = helper.make_graph(nodes, "sum", column("X", "SUM"), column("Y", "NEXT_SUM"))
    state = """state {
        input_name: "SUM" output_name: "NEXT_SUM" data_type: TYPE_INT32 dims: [1]
        initial_state { name: "zero" data_type: TYPE_INT32 dims: [1] zero_data: true }
    }"""
    choice = "direct {}" if strategy == "direct" else "oldest { max_candidate_sequences: 2 }"
    ports = port("input", "X", dims="1") + port("output", "Y", dims="1")
    name = f"sum_{strategy}"
    folder = rig.add(
        name, f'backend: "onnxruntime" max_batch_size: 2\n{ports}{sequences(choice, state)}', None
    )
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]),
        folder / "model.onnx",
    )
    assert rig.load(name).ok

    a, b = ids[:2]
    steps = [(a, 1, START), (b, 10, START), (a, 2, {}), (b, 20, END), (a, 4, END), (a, 5, WHOLE)]
    assert [rig.infer(name, x, sequence_id=s, **flags).y for s, x, flags in steps] == [1, 10, 3, 30, 7, 5]
