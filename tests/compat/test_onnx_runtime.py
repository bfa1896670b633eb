"""What the ONNX backend does beyond single requests: ragged batches, sequences and memory."""

import numpy as np
import pytest

from kit.calls import Call, message
from kit.graphs import accumulator, graph, write_onnx
from kit.repository import port
from kit.rest import statistics
from kit.server import running
from kit.waiting import PATIENCE, until

MIB = 1 << 20


def ragged(repository):
    """Each element plus the largest running total, which is the number of elements in the batch."""
    nodes = [("ReduceMax", ["ENDS"], "TOTAL"), ("Add", ["X", "TOTAL"], "Y")]
    model = graph(nodes, {"X": ("INT32", ["n"]), "ENDS": ("INT32", ["m"])}, {"Y": ("INT32", ["n"])})
    config = f"""
        max_batch_size: 3 dynamic_batching {{ max_queue_delay_microseconds: 60000000 }}
        {port("input", "X", "allow_ragged_batch: true")} {port("output", "Y")}
        batch_input {{ kind: BATCH_ACCUMULATED_ELEMENT_COUNT target_name: "ENDS" data_type: TYPE_INT32 source_input: "X" }}
        batch_output {{ target_name: "Y" source_input: "X" }}
    """
    write_onnx(repository, "ragged", model, config)


def tiler(repository):
    """Needs 40 times its input's size while it runs."""
    nodes = [("Tile", ["X", "TIMES"], "MANY"), ("ReduceMax", ["MANY"], "Y")]
    model = graph(nodes, {"X": ("INT32", ["n"])}, {"Y": ("INT32", [1])}, TIMES=np.array([40]))
    write_onnx(repository, "tiler", model, "instance_group { kind: KIND_CPU count: 1 }")


def counter(repository):
    """Counts up to its one number, which takes memory that no tensor of the request shows."""
    nodes = [("Range", ["ZERO", "X", "ONE"], "ALL"), ("ReduceMax", ["ALL"], "Y")]
    model = graph(nodes, {"X": ("INT32", [])}, {"Y": ("INT32", [1])}, ZERO=np.int32(0), ONE=np.int32(1))
    write_onnx(repository, "counter", model, "instance_group { kind: KIND_CPU count: 1 }")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [ragged, accumulator, tiler, counter]) as server:
        yield server


@pytest.fixture
def send(stub):
    return lambda *given, **options: Call(
        stub.ModelInfer.future(message(*given, **options), timeout=PATIENCE)
    )


def test_a_ragged_batch_is_described_to_the_graph_and_cut_back(send):
    one, two = send("ragged", [[10, 20, 30]]), send("ragged", [[100], [200]])
    assert (one.reply()["Y"], two.reply()["Y"]) == ([[15, 25, 35]], [[105], [205]])


def test_controls_and_state_are_fed_and_left_out_of_the_completed_configuration(send):
    start, end = {"sequence_start": True}, {"sequence_end": True}
    steps = [(1, 3, start), (2, 100, start), (2, 1, end), (1, 4, {}), (1, 5, start | end)]
    replies = [send("accumulator", x, sequence_id=id, **flags).reply() for id, x, flags in steps]
    assert [reply.y for reply in replies] == [3, 100, 101, 7, 5]
    assert list(replies[0].outputs) == ["Y"]


def test_the_memory_of_a_large_run_is_given_back_and_the_model_serves_on(server, send):
    def resident():
        return sum(process.memory_info().rss for process in server.processes()) / MIB

    before, large = resident(), np.arange(MIB, dtype=np.int32)
    assert send("tiler", large).reply()["Y"] == [MIB - 1]
    assert resident() - before > 150, "the measure must see the run"
    assert send("counter", np.array([40 * MIB], np.int32)).reply()["Y"] == [40 * MIB - 1]
    assert resident() - before > 300
    until(lambda: resident() - before < 60, what="both arenas to shrink")
    assert send("tiler", large[:5]).reply()["Y"] == [4]


def test_each_request_is_counted_with_the_three_parts_of_its_execution(server, send):
    """perf_analyzer's server-side breakdown comes from these."""
    before = statistics(server, "tiler")["inference_stats"]
    assert send("tiler", np.arange(3, dtype=np.int32)).reply()["Y"] == [2]
    after = statistics(server, "tiler")["inference_stats"]
    for part in ("compute_input", "compute_infer", "compute_output"):
        assert after[part]["ns"] > before[part]["ns"], part
