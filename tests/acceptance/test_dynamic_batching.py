"""The default scheduler, the dynamic batcher, instance groups and warmup."""

import time

import numpy as np
import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import config, instances, port
from kit.rig import Rig
from kit.waiting import until

LONG_DELAY = "max_queue_delay_microseconds: 60000000"  # longer than any client here waits


def batching(*settings):
    return f"dynamic_batching {{ {' '.join(settings)} }}"


MODELS = {
    "unbatched": config(),
    "greedy": config(batching(), batch=4),
    "patient": config(batching(LONG_DELAY), port("input", "W", "optional: true"), batch=4),
    "preferring": config(
        batching("preferred_batch_size: [2, 4]", "default_queue_policy { max_queue_size: 50 }")
    ),
    "threes": config(batching("preferred_batch_size: 3", LONG_DELAY)),
    "brief": config(batching("max_queue_delay_microseconds: 400000")),
    "ragged": config(batching(LONG_DELAY), batch=3, x="allow_ragged_batch: true"),
    "ranked": config(
        batching(
            "priority_levels: 3 default_priority_level: 2",
            "default_queue_policy { max_queue_size: 3 }",
            "priority_queue_policy { key: 3 value { max_queue_size: 1 } }",
        ),
        batch=1,
    ),
    "rejecting": config(batching("default_queue_policy { default_timeout_microseconds: 700000 }"), batch=1),
    "deferring": config(
        batching(
            "default_queue_policy {",
            "timeout_action: DELAY default_timeout_microseconds: 60000000 allow_timeout_override: true }",
        ),
        batch=1,
    ),
    "ordered": config(batching("preserve_ordering: true"), instances(2), batch=1),
    "twins": config(batching(), instances(1, 'name: "left"'), instances(1, 'name: "right"'), batch=1),
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("batching")) as rig:
        for name, configuration in MODELS.items():
            rig.add(name, configuration)
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)


def rows(value, count=1, width=1):
    return np.full((count, width), value, np.int32)


def answers(calls):
    return [call.reply().y for call in calls]


class TestFormingBatches:
    def test_without_a_batcher_requests_run_singly_in_order(self, rig):
        with rig.busy("unbatched"):
            calls = [rig.enqueue("unbatched", value) for value in (1, 2, 3)]
        assert answers(calls) == [1, 2, 3]
        assert rig.batches("unbatched") == [[0], [1], [2], [3]]

    def test_what_waits_for_a_busy_instance_is_batched_up_to_the_limit(self, rig):
        with rig.busy("greedy"):
            calls = [rig.enqueue("greedy", value) for value in range(1, 7)]
        assert answers(calls) == [1, 2, 3, 4, 5, 6]
        assert rig.batches("greedy") == [[0], [1, 2, 3, 4], [5, 6]]

    def test_the_limit_counts_rows_and_a_request_is_never_split(self, rig):
        with rig.busy("greedy"):
            calls = [rig.enqueue("greedy", rows(value, count)) for value, count in ((1, 3), (2, 2), (3, 2))]
        assert [call.reply()["Y"] for call in calls] == [[[1]] * 3, [[2]] * 2, [[3]] * 2]
        assert rig.batches("greedy") == [[0], [1], [2, 3]]

    def test_a_request_over_the_limit_is_refused(self, rig):
        assert rig.infer("greedy", rows(1, 5)).failed("INVALID_ARGUMENT", "batch")

    def test_a_full_batch_does_not_wait_for_the_delay(self, rig):
        before = rig.statistics("patient")
        calls = [rig.enqueue("patient", value) for value in (1, 2, 3)]
        assert calls[0].unanswered()
        assert answers([*calls, rig.submit("patient", 4)]) == [1, 2, 3, 4]
        assert rig.batches("patient") == [[1, 2, 3, 4]]
        until(lambda: rig.statistics("patient")["execution_count"] == before["execution_count"] + 1)
        until(lambda: rig.statistics("patient")["inference_count"] == before["inference_count"] + 4)

    def test_a_preferred_size_does_not_wait_for_the_delay(self, rig):
        calls = [rig.enqueue("threes", 1), rig.enqueue("threes", 2), rig.submit("threes", 3)]
        assert answers(calls) == [1, 2, 3]
        assert rig.batches("threes") == [[1, 2, 3]]

    def test_the_largest_preferred_size_available_is_taken(self, rig):
        with rig.busy("preferring"):
            calls = [rig.enqueue("preferring", value) for value in range(1, 8)]
        assert answers(calls) == list(range(1, 8))
        assert rig.batches("preferring") == [[0], [1, 2, 3, 4], [5, 6], [7]]

    def test_a_lone_request_runs_once_the_delay_is_over(self, rig):
        start = time.monotonic()
        assert rig.infer("brief", 1).y == 1
        assert time.monotonic() - start > 0.3

    def test_a_different_shape_closes_the_batch(self, rig):
        narrow = [rig.enqueue("patient", value) for value in (1, 2)]
        wide = rig.submit("patient", rows(3, count=4, width=2))
        assert answers(narrow) == [1, 2]
        assert wide.reply()["Y"] == [[3, 3]] * 4
        assert rig.batches("patient") == [[1, 2], [3]]

    def test_a_different_set_of_optional_inputs_closes_the_batch(self, rig):
        without = rig.enqueue("patient", 1)
        with_w = [rig.submit("patient", {"X": rows(2, 2), "W": rows(0, 2)}) for _ in range(2)]
        assert [call.reply().code for call in (without, *with_w)] == ["OK"] * 3
        assert rig.batches("patient") == [[1], [2, 2]]

    def test_ragged_inputs_share_a_batch_and_keep_their_shapes(self, rig):
        calls = [rig.submit("ragged", rows(width, width=width)) for width in (1, 2, 3)]
        assert [call.reply()["Y"] for call in calls] == [[[1]], [[2, 2]], [[3, 3, 3]]]
        assert [sorted(batch) for batch in rig.batches("ragged")] == [[1, 2, 3]]


class TestQueuePolicy:
    def test_a_lower_number_goes_first_and_zero_means_the_default_level(self, rig):
        with rig.busy("ranked"):
            calls = [
                rig.enqueue("ranked", v, priority=p) for v, p in ((1, 3), (2, 0), (3, 2), (4, 1), (5, 1))
            ]
        assert answers(calls) == [1, 2, 3, 4, 5]
        assert rig.seen("ranked") == [0, 4, 5, 2, 3, 1]

    def test_a_priority_out_of_range_means_the_default_level(self, rig):
        with rig.busy("ranked"):
            calls = [rig.enqueue("ranked", v, priority=p) for v, p in ((1, 3), (2, 99), (3, 1))]
        assert answers(calls) == [1, 2, 3]
        assert rig.seen("ranked") == [0, 3, 2, 1]

    def test_a_full_queue_refuses_the_newcomer(self, rig):
        with rig.busy("ranked"):
            calls = [rig.enqueue("ranked", value) for value in (1, 2, 3)]
            assert rig.infer("ranked", 4).failed("UNAVAILABLE", "queue")
            assert rig.post("ranked", 5).status_code == 503
        assert answers(calls) == [1, 2, 3]
        assert rig.infer("ranked", 6).y == 6

    def test_each_level_has_its_own_queue_and_policy(self, rig):
        with rig.busy("ranked"):
            low = rig.enqueue("ranked", 1, priority=3)
            assert rig.infer("ranked", 2, priority=3).code == "UNAVAILABLE"
            high = rig.enqueue("ranked", 3, priority=1)
        assert answers([low, high]) == [1, 3]

    def test_an_expired_request_is_rejected_while_the_model_is_still_busy(self, rig):
        with rig.busy("rejecting"):
            # The policy allows no override, so the longer timeout of the request does not count.
            assert rig.infer("rejecting", 1, timeout=60_000_000).failed("UNAVAILABLE", "timeout")
        assert rig.infer("rejecting", 2).y == 2
        assert rig.seen("rejecting") == [0, 2]

    def test_the_delay_action_moves_an_expired_request_behind_the_others(self, rig):
        with rig.busy("deferring"):
            calls = [rig.enqueue("deferring", 1, timeout=1000), rig.enqueue("deferring", 2)]
            assert calls[0].unanswered()
        assert answers(calls) == [1, 2]
        assert rig.seen("deferring") == [0, 2, 1]

    def test_a_timeout_is_ignored_unless_the_policy_allows_it(self, rig):
        with rig.busy("greedy"):
            call = rig.enqueue("greedy", 1, timeout=1000)
            assert call.unanswered()
        assert call.reply().y == 1

    def test_a_request_cancelled_in_the_queue_is_never_executed(self, rig):
        with rig.busy("ranked"):
            doomed, kept = rig.enqueue("ranked", 1), rig.enqueue("ranked", 2)
            doomed.cancel()
            time.sleep(1.5)  # a cancellation has no acknowledgement to wait for
        assert kept.reply().y == 2
        assert rig.seen("ranked") == [0, 2]


class TestInstances:
    def test_instances_are_separate_processes_and_answer_independently(self, rig):
        with rig.busy("twins"):
            assert answers([rig.submit("twins", value) for value in (1, 2)]) == [1, 2]
        blocked, *others = rig.journal("twins")
        assert {blocked["instance"]} | {entry["instance"] for entry in others} == {"left_0", "right_0"}
        assert blocked["pid"] not in {entry["pid"] for entry in others}

    def test_a_waiting_request_takes_whichever_instance_is_freed(self, rig):
        with rig.busy("twins", 1):
            with rig.busy("twins", 2):
                third = rig.enqueue("twins", 3)
                assert third.unanswered()
            assert third.reply().y == 3

    def test_preserve_ordering_holds_back_a_response_that_is_early(self, rig):
        with rig.busy("ordered"):
            second = rig.submit("ordered", 1)
            rig.reached("ordered", 1)
            assert second.unanswered()
        assert second.reply().y == 1


def warmup(data, extra=""):
    sample = f'inputs {{ key: "X" value {{ data_type: TYPE_INT32 dims: [2] {data} }} }}'
    return f'model_warmup {{ name: "sample" batch_size: 1 {extra} {sample} }}'


class TestWarmup:
    def test_each_instance_is_warmed_before_the_load_returns(self, rig):
        rig.deploy("warm", config(warmup("zero_data: true", "count: 2"), instances(2)))
        journal = rig.journal("warm")
        assert sorted(entry["instance"] for entry in journal) == ["warm_0_0"] * 2 + ["warm_0_1"] * 2
        assert all(entry["inputs"] == [{"X": [[0, 0]]}] for entry in journal)

    def test_data_from_a_file_and_a_batch_of_single_requests(self, rig):
        settings = config(warmup('input_data_file: "x"').replace("batch_size: 1", "batch_size: 3"))
        folder = rig.add("filed", settings).parent / "warmup"
        folder.mkdir()
        (folder / "x").write_bytes(np.array([4, 5], np.int32).tobytes())
        assert rig.load("filed").ok
        assert [entry["inputs"] for entry in rig.journal("filed")] == [[{"X": [[4, 5]]}] * 3]

    @pytest.mark.beyond("Triton 2.51 answers as required on most runs, and crashes on the others")
    def test_a_failed_warmup_fails_the_load(self, tmp_path):
        source = "class TritonPythonModel:\n def execute(self, requests): return [refuse('chilly')]"
        with Rig(tmp_path) as rig:
            rig.start(*LOAD_ALL, NO_AUTO_COMPLETE).add("cold", config(warmup("random_data: true")), source)
            response = rig.load("cold", timeout=15)
            assert response.status_code == 400
            assert "chilly" in response.json()["error"]
            assert not rig.ready("cold")


@pytest.mark.parametrize(
    ("name", "settings"),
    [("oversized", "preferred_batch_size: 9"), ("misranked", "priority_levels: 2 default_priority_level: 3")],
    ids=["preferred size above the limit", "default level above the levels"],
)
def test_inconsistent_settings_fail_the_load(rig, name, settings):
    rig.add(name, config(batching(settings)))
    assert rig.load(name).status_code in (400, 500)
    assert not rig.ready(name)
