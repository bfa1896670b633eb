"""The rate limiter: instances run only while the resources that they name are free."""

import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import config, instances
from kit.rig import Rig

LIMITED = "--rate-limit=execution_count"


def needing(count=1, priority=1, shared=False, **resources):
    entries = (
        f'resources {{ name: "{r}" count: {n} global: {str(shared).lower()} }}' for r, n in resources.items()
    )
    return config(instances(count, f"rate_limiter {{ {' '.join(entries)} priority: {priority} }}"), batch=1)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """A server with no resource flags: the supply of each resource is the largest single demand."""
    with Rig(tmp_path_factory.mktemp("limiter")) as rig:
        rig.add("oven_large", needing(oven=2))
        rig.add("oven_small", needing(count=2, oven=1))
        rig.add("oven_and_key", needing(oven=1, key=1))
        rig.add("key", needing(key=1))
        rig.add("licence", needing(count=2, shared=True, licence=1))
        rig.add("free", config())
        rig.add("favoured", needing(priority=1, desk=1))
        rig.add("neglected", needing(priority=4, desk=1))
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE, LIMITED)


@pytest.fixture(scope="module")
def rationed(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rationed")) as rig:
        rig.add("triplets", needing(count=3, oven=2))
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE, LIMITED, "--rate-limit-resource=oven:5")


def assert_blocks(rig, holder, waiter):
    with rig.busy(holder):
        call = rig.enqueue(waiter, 1)
        assert call.unanswered()
        assert 1 not in rig.seen(waiter)
    assert call.reply().y == 1


@pytest.mark.parametrize(
    ("holder", "waiter"),
    [
        ("oven_large", "oven_small"),
        ("oven_small", "oven_large"),
        ("key", "oven_and_key"),
        ("licence", "licence"),
    ],
    ids=["all is taken", "too little is left", "one of two is taken", "global"],
)
def test_an_instance_waits_for_its_resources(rig, holder, waiter):
    assert_blocks(rig, holder, waiter)


def test_instances_run_together_while_the_supply_lasts(rig):
    with rig.busy("oven_small"):
        assert rig.infer("oven_small", 1).y == 1


def test_other_resources_and_models_without_any_are_unaffected(rig):
    with rig.busy("oven_large"):
        assert [rig.infer(model, 1).y for model in ("key", "free")] == [1, 1]


@pytest.mark.beyond("in Triton one waiting instance holds up models that need nothing from it")
def test_a_waiting_instance_does_not_hold_up_unrelated_models(rig):
    for value in range(5):
        assert rig.infer("free", value).y == value
    with rig.busy("licence"):
        waiting = rig.enqueue("licence", 1)
        assert waiting.unanswered()
        unrelated = rig.submit("free", 9)
        unrelated.future.result(timeout=3)
    assert (waiting.reply().y, unrelated.reply().y) == (1, 9)


def test_a_failed_execution_returns_its_resources(rig):
    assert rig.infer("oven_large", -1).code == "INVALID_ARGUMENT"
    assert rig.infer("oven_large", 1).y == 1


def test_priority_is_a_share_of_the_turns(rig):
    rig.deploy("doorman", needing(desk=1))
    with rig.gate("favoured", 8):
        with rig.busy("doorman"):
            calls = [
                rig.enqueue(model, value) for value in range(1, 9) for model in ("neglected", "favoured")
            ]
        rig.reached("favoured", 8)
        # At one turn in five, about two of its requests have run by now; with equal turns, seven or eight.
        assert 1 <= len(rig.seen("neglected")) <= 4
    assert all(call.reply().code == "OK" for call in calls)


def test_unloading_a_waiting_model_answers_its_request_and_leaks_nothing(rig):
    rig.deploy("leaving", needing(key=1))
    with rig.busy("key"):
        call = rig.enqueue("leaving", 1)
        assert rig.request_unload("leaving").ok
    assert call.reply().y == 1
    rig.unload("leaving")
    assert rig.infer("key", 2).y == 2
    assert rig.load("leaving").ok
    assert_blocks(rig.reset(), "leaving", "key")


def test_the_supply_follows_the_models_that_are_loaded(rig):
    rig.deploy("generous", needing(shared=True, licence=2))
    with rig.busy("licence"):
        assert rig.infer("licence", 1).y == 1
    rig.unload("generous")
    assert_blocks(rig.reset(), "licence", "licence")


def test_a_resource_cannot_be_both_global_and_local(rig):
    rig.add("confused", needing(shared=True, oven=1))
    assert rig.load("confused").status_code == 400
    assert rig.infer("oven_large", 1).y == 1


def test_a_flag_sets_the_supply(rationed):
    with rationed.busy("triplets", 1), rationed.busy("triplets", 2):
        third = rationed.enqueue("triplets", 3)
        assert third.unanswered()
    assert third.reply().y == 3


def test_a_model_that_needs_more_than_the_supply_fails_to_load(rationed):
    rationed.add("glutton", needing(oven=6))
    response = rationed.load("glutton")
    assert response.status_code == 400
    assert "oven" in response.json()["error"]
    assert rationed.infer("triplets", 4).y == 4


def test_the_limiter_is_off_by_default(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("pair", needing(count=2, oven=1))
        with rig.start(NO_AUTO_COMPLETE).busy("pair"):
            assert rig.infer("pair", 1).y == 1
