"""Business logic scripting: a Python model calls, loads and unloads other models."""

import json

import numpy as np
import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import DECOUPLED, config, ensemble, instances, step
from kit.rig import Rig
from kit.rig_models import COUNTER, RECORDER, SCRIPTED
from kit.waiting import until

FAN_OUT = """
class TritonPythonModel:
    async def execute(self, requests):
        n = number(requests[0])
        responses = await asyncio.gather(call("twins", n).async_exec(), call("twins", n + 1).async_exec())
        counted = [result(r) for r in await call("counter", n).async_exec(decoupled=True) if r.output_tensors()]
        return [reply(Y=np.array([[result(r) for r in responses] + counted], np.int32))]
"""
TIMEOUTS = """dynamic_batching {
    default_queue_policy { default_timeout_microseconds: 60000000 allow_timeout_override: true }
}"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("bls")) as rig:
        rig.add("scripted", config(), SCRIPTED)
        rig.add("fan_out", config(), FAN_OUT)
        rig.add("double", config(TIMEOUTS, times=2))
        rig.add("twins", config(instances(2), times=10))
        rig.add("counter", config(DECOUPLED), COUNTER)
        rig.add("stateful", config("sequence_batching { max_sequence_idle_microseconds: 60000000 }"))
        rig.add("quadruple", ensemble(step("double", "X", "t"), step("double", "t", "Y")))
        for version in (1, 2):
            source = f"class TritonPythonModel:\n def execute(self, requests): return [reply(Y={version})]"
            rig.add("versioned", config("version_policy { all {} }"), source, version)
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)


def test_tensors_pass_through_a_call_untouched(rig):
    rig.script("""
        inner = pb.InferenceRequest(model_name="double", inputs=request.inputs(), requested_output_names=["Y"])
        return [pb.InferenceResponse(inner.exec().output_tensors())]
    """)
    x = np.arange(600_000, dtype=np.int32).reshape(2, -1)
    assert np.array_equal(rig.infer("scripted", x).outputs["Y"], x * 2)


def test_a_successful_response_and_its_statistics(rig):
    before = rig.statistics("double")["inference_count"]
    body = """
        response = call("double", 4, outputs=[]).exec()
        return [response.has_error(), response.error(), [t.name() for t in response.output_tensors()]]
    """
    assert rig.evaluate(body) == [False, None, ["Y"]]
    until(lambda: rig.statistics("double")["inference_count"] == before + 1)


def test_results_of_earlier_calls_stay_valid(rig):
    body = "responses = [call('double', n).exec() for n in range(20)]; return [result(r) for r in responses]"
    assert rig.evaluate(body) == list(range(0, 40, 2))


def test_id_and_parameters_reach_the_callee(rig):
    parameters = {"flag": True, "count": 5, "word": "moss"}
    rig.evaluate(f"""
        memory = pb.PreferredMemory(pb.TRITONSERVER_MEMORY_CPU, 0)
        call("double", 1, request_id="inner", parameters={parameters}, preferred_memory=memory).exec()
    """)
    [entry] = rig.journal("double")
    assert (entry["ids"], entry["parameters"]) == (["inner"], [parameters])


def test_the_constructor_refuses_bad_arguments(rig):
    body = """
        return [raised(lambda: call("double", 1, **options)) for options in (
            {"parameters": {"key": [1]}}, {"parameters": {1: "value"}}, {"correlation_id": 1.5})]
    """
    assert rig.evaluate(body) == ["TritonModelException"] * 3


def test_model_version_defaults_to_the_latest(rig):
    body = "return [result(call('versioned', 0, **o).exec()) for o in ({}, {'model_version': 1})]"
    assert rig.evaluate(body) == [2, 1]


def test_a_call_to_an_ensemble(rig):
    assert rig.evaluate("return result(call('quadruple', 3).exec())") == 12


def test_calls_that_form_a_sequence(rig):
    rig.evaluate("""
        for flags in (pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START, 0, pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END):
            result(call("stateful", 1, correlation_id="chat", flags=flags).exec())
    """)
    seen = [(entry["sequences"], entry["flags"]) for entry in rig.journal("stateful")]
    assert seen == [(["chat"], [1]), (["chat"], [0]), (["chat"], [2])]


@pytest.mark.parametrize(
    ("request_", "word"),
    [
        ("call('nowhere', 1)", "nowhere"),
        ("call('versioned', 1, model_version=9)", "versioned"),
        ("call('double', np.zeros((1, 1), np.float32))", "FP32"),
        ("call('double', 1, outputs=['MISSING'])", "MISSING"),
        ("call('double', -1)", "negative"),
        ("call('counter', 1)", "decoupled"),
    ],
    ids=["no model", "no version", "wrong type", "no output", "callee refuses", "decoupled callee"],
)
def test_a_failed_call_returns_an_error_and_does_not_raise(rig, request_, word):
    body = f"r = {request_}.exec(); return [r.has_error(), len(r.output_tensors()), r.error().message()]"
    has_error, outputs, text = rig.evaluate(body)
    assert (has_error, outputs) == (True, 0)
    assert word in text


@pytest.mark.beyond("added after 2.51")
def test_the_error_code_of_the_callee_is_kept(rig):
    rig.script("return [pb.InferenceResponse(error=call('double', -1).exec().error())]")
    assert rig.infer("scripted").failed("INVALID_ARGUMENT", "negative")


def test_a_call_times_out_in_the_queue_of_the_callee(rig):
    with rig.busy("double"):
        text = rig.evaluate("return call('double', 1, timeout=1000).exec().error().message()")
    assert "timeout" in text.lower()
    assert rig.seen("double") == [0]


def test_calls_from_several_threads_get_their_own_results(rig):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda n: result(call("twins", n).exec()), range(16)))
    """
    assert rig.evaluate(body) == list(range(0, 160, 10))


def test_async_calls_are_in_flight_together(rig):
    with rig.gate("twins", 2, 3):
        call = rig.submit("fan_out", 2)
        rig.reached("twins", 2)
        rig.reached("twins", 3)
    assert call.reply()["Y"] == [[20, 30, 0, 1]]


@pytest.mark.parametrize("count", [0, 3])
def test_iterating_a_decoupled_call_ends_with_an_empty_response(rig, count):
    body = f"return [result(r) if r.output_tensors() else None for r in call('counter', {count}).exec(decoupled=True)]"
    assert rig.evaluate(body) == [*range(count), None]


def test_the_iterator_yields_responses_as_they_come(rig):
    rig.script("""
        for response in call("counter", 2).exec(decoupled=True):
            if response.output_tensors():
                note("arrived", result(response))
        return [reply(Y=0)]
    """)
    with rig.gate("counter", 1):
        call = rig.submit("scripted")
        assert until(lambda: rig.journal("arrived")) == [0]
    assert call.reply().code == "OK"
    assert rig.journal("arrived") == [0, 1]


def test_the_iterator_also_serves_plain_and_missing_models(rig):
    body = """
        return [[result(r) for r in call("double", 4).exec(decoupled=True) if r.output_tensors()],
                [r.has_error() for r in call("nowhere", 4).exec(decoupled=True)]]
    """
    assert rig.evaluate(body) == [[8], [True]]


@pytest.mark.beyond("in Triton 2.51 the iterator never yields an error that follows a response")
def test_the_iterator_yields_an_error_in_mid_stream(rig):
    rig.deploy("torn", config(DECOUPLED), SCRIPTED)
    rig.deploy("reader", config(), SCRIPTED)
    rig.script(
        "s = request.get_response_sender(); s.send(reply(Y=1)); s.send(refuse('torn'), flags=FINAL)", "torn"
    )
    body = "note('read', [r.has_error() for r in call('torn', 0).exec(decoupled=True)]); return [reply()]"
    rig.script(body, "reader")
    rig.submit("reader").future.result(timeout=5)
    assert rig.journal("read") == [[False, True]]


@pytest.mark.beyond("added after 2.51")
def test_cancelling_the_iterator_reaches_the_callee(rig):
    with rig.gate("counter", 1):
        rig.evaluate("self.responses = call('counter', 2).exec(decoupled=True); self.responses.cancel()")
        assert until(lambda: rig.journal("counter")) == ["cancelled"]


def test_initialize_may_load_models_but_not_call_them(rig):
    source = """
        class TritonPythonModel:
            def initialize(self, args):
                pb.load_model("fetched")
                note("eager", [pb.is_model_ready("fetched"), raised(call("fetched", 1).exec)])

            def execute(self, requests):
                return [reply(Y=result(call("fetched", 1).exec()))]
    """
    rig.add("fetched", config(plus=41))
    rig.deploy("eager", config(), source)
    assert rig.journal("eager") == [[True, "TritonModelException"]]
    assert rig.infer("eager").y == 42


class TestModelLoading:
    def test_is_model_ready(self, rig):
        body = """
            return [pb.is_model_ready("double"), pb.is_model_ready("versioned", "1"),
                    pb.is_model_ready(model_name="versioned", model_version="9"), pb.is_model_ready("nowhere")]
        """
        assert rig.evaluate(body) == [True, True, False, False]

    def test_load_call_and_unload(self, rig):
        rig.add("on_demand", config(plus=5))
        assert rig.evaluate("pb.load_model('on_demand'); return result(call('on_demand', 1).exec())") == 6
        assert rig.ready("on_demand")
        rig.evaluate("pb.unload_model('on_demand')")
        until(lambda: not rig.ready("on_demand"))

    def test_load_from_a_given_configuration_and_files(self, rig):
        given = {
            "name": "conjured",
            "backend": "python",
            "max_batch_size": 2,
            "input": [{"name": "X", "data_type": "TYPE_INT32", "dims": [-1]}],
            "output": [{"name": "Y", "data_type": "TYPE_INT32", "dims": [-1]}],
            "parameters": {"plus": {"string_value": "30"}},
        }
        files = {"file:1/model.py": rig.source(RECORDER).encode()}
        rig.evaluate(f"pb.load_model('conjured', config={json.dumps(given)!r}, files={files!r})")
        assert rig.infer("conjured", 1).y == 31

    @pytest.mark.beyond("Triton raises the exception, but sometimes aborts right after")
    def test_a_failed_load_raises(self, tmp_path):
        with Rig(tmp_path) as rig:
            rig.add("scripted", config(), SCRIPTED)
            rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)
            for _ in range(10):
                assert (
                    rig.evaluate("return raised(lambda: pb.load_model('nowhere'))") == "TritonModelException"
                )
