"""Padded batching, with an ONNX model and with the Python example."""

import shutil

import numpy as np
import pytest

from kit.calls import Call, message
from kit.flags import EXPLICIT
from kit.graphs import graph, write_onnx
from kit.metrics import metric, metrics_page
from kit.models import COPY
from kit.repository import config, write_model
from kit.rest import assert_error, load, post, unload
from kit.server import CHECKOUT, running
from kit.waiting import PATIENCE, until

WIDTH = 4096  # So that the outputs travel through shared memory.
TABLE = np.arange(50 * WIDTH, dtype=np.float32).reshape(50, WIDTH)


def lookup(repository):
    """Waits for four rows. Looks up a vector for each id, and finds the highest id."""
    model = graph(
        [("Gather", ["table", "ids"], "vectors"), ("ReduceMax", ["ids"], "highest", {"axes": [1]})],
        {"ids": ("INT64", ["rows", "length"])},
        {"vectors": ("FLOAT", ["rows", "length", WIDTH]), "highest": ("INT64", ["rows", 1])},
        table=TABLE,
    )
    settings = """
        max_batch_size: 4
        dynamic_batching { max_queue_delay_microseconds: 60000000 }
        response_cache { enable: true }
        parameters { key: "despina.pad.ids" value { string_value: "49" } }
        parameters { key: "despina.trim.vectors" value { string_value: "ids" } }
    """
    write_onnx(repository, "lookup", model, settings)


def others(repository):
    shutil.copytree(CHECKOUT / "examples/padding", repository, dirs_exist_ok=True)
    write_model(repository, "misspelt", config("dynamic_batching { }", **{"despina.padding.X": 0}), COPY)
    write_model(repository, "unpadded", config("dynamic_batching { }"), COPY)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [EXPLICIT, "--cache-config=local,size=16000000"]
    with running(tmp_path_factory, [lookup, others], *flags) as server:
        yield server


def send(stub, model, **inputs):
    return Call(stub.ModelInfer.future(message(model, inputs), timeout=PATIENCE))


def test_requests_of_different_lengths_run_as_one_batch_and_are_cached_as_sent(server, stub):
    load(server, "lookup")
    ids = [np.arange(9).reshape(1, 9), np.arange(20).reshape(2, 10), np.arange(12).reshape(1, 12)]
    for _ in ("from the model", "from the cache"):
        replies = [call.reply() for call in [send(stub, "lookup", ids=rows) for rows in ids]]
        assert [reply["highest"] for reply in replies] == [[[49]], [[49], [49]], [[11]]]  # 49 is the padding.
        for rows, reply in zip(ids, replies, strict=True):
            np.testing.assert_array_equal(reply.outputs["vectors"], TABLE[rows])
        assert metric(server, "despina_batches_closed_total", model="lookup", reason="full") == [1]
    assert metric(server, "despina_padded_elements_total", model="lookup", kind="data") == [41]
    assert metric(server, "despina_padded_elements_total", model="lookup", kind="padding") == [7]
    unload(server, "lookup")
    until(lambda: 'model="lookup"' not in metrics_page(server), what="the series to go")


def test_the_example_answers_each_list_at_its_own_length(server, stub):
    load(server, "running_total")
    lists = [np.arange(size, dtype=np.int32)[None] for size in list(range(40)) * 5]
    calls = [send(stub, "running_total", numbers=numbers) for numbers in lists]
    assert [call.reply()["totals"] for call in calls] == [numbers.cumsum(1).tolist() for numbers in lists]
    data, padding = metric(server, "despina_padded_elements_total", model="running_total")
    assert 0 < padding <= (data + padding) / 4


def test_a_batcher_that_does_not_pad_says_why_its_batches_closed_too(server, stub):
    load(server, "unpadded")
    assert send(stub, "unpadded", X=7).reply().y == 7
    assert metric(server, "despina_batches_closed_total", model="unpadded", reason="queue_empty") == [1]
    assert metric(server, "despina_padded_elements_total", model="unpadded") == []


def test_a_misspelt_parameter_fails_the_load(server):
    assert_error(post(server, "/v2/repository/models/misspelt/load", {}), 400, "despina.pad.INPUT")
