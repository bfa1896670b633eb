"""Metrics that a Python model defines, and how long they live."""

import pytest

from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.repository import config, instances
from kit.rig import Rig
from kit.rig_models import SCRIPTED
from kit.waiting import until

# Adds X to the sample of the counter `family` that has the label `owner`, and answers its value.
# It adds 100 in finalize, and there lets go of its metrics unless it has the parameter `keep`.
TALLY = """
class TritonPythonModel:
    def initialize(self, args):
        self.name = args["model_name"]
        given = {k: v["string_value"] for k, v in json.loads(args["model_config"])["parameters"].items()}
        self.family = pb.MetricFamily(name=given["family"], description="A tally", kind=pb.MetricFamily.COUNTER)
        self.metric = self.family.Metric(labels={"owner": given["owner"]})
        self.keep = "keep" in given

    def execute(self, requests):
        self.metric.increment(number(requests[0]))
        note(self.name, {"values": [number(requests[0])]})
        pause(self.name, number(requests[0]))
        return [reply(Y=int(self.metric.value()))]

    def finalize(self):
        self.metric.increment(100)
        note("finalized", self.metric.value())
        if not self.keep:
            del self.metric, self.family
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("metrics")) as rig:
        rig.add("scripted", config(), SCRIPTED)
        yield rig.start(*LOAD_ALL, NO_AUTO_COMPLETE)


@pytest.fixture
def own_rig(tmp_path):
    """A server for one test alone."""
    with Rig(tmp_path) as rig:
        rig.add("scripted", config(), SCRIPTED)
        yield rig.start(NO_AUTO_COMPLETE)


def define(rig, name, kind, arguments="labels={'shelf': 'top'}"):
    """Gives the scripted model a new `self.family` and `self.metric`."""
    rig.evaluate(f"""
        self.metric = None
        self.family = pb.MetricFamily(name="{name}", description="About {name}", kind=pb.MetricFamily.{kind})
        self.metric = self.family.Metric({arguments})
    """)


def test_a_counter(rig):
    define(rig, "jars_total", "COUNTER")
    assert {"# HELP jars_total About jars_total", "# TYPE jars_total counter"} <= set(
        rig.metrics().splitlines()
    )
    assert rig.metric("jars_total", shelf="top") == 0
    assert (
        rig.evaluate("self.metric.increment(2); self.metric.increment(0.5); return self.metric.value()")
        == 2.5
    )
    assert 'jars_total{shelf="top"} 2.5' in rig.metrics().splitlines()


def test_a_gauge(rig):
    define(rig, "depth", "GAUGE")
    assert (
        rig.evaluate("self.metric.set(10); self.metric.increment(-12.5); return self.metric.value()") == -2.5
    )
    assert "# TYPE depth gauge" in rig.metrics().splitlines()
    assert rig.metric("depth", shelf="top") == -2.5


def test_a_histogram(rig):
    define(rig, "weight", "HISTOGRAM", "labels={'shelf': 'top'}, buckets=[0.5, 2.5]")
    rig.evaluate("for value in (0.25, 0.5, 2, 40): self.metric.observe(value)")
    assert "# TYPE weight histogram" in rig.metrics().splitlines()
    assert [rig.metric("weight_bucket", shelf="top", le=le) for le in ("0.5", "2.5", "+Inf")] == [2, 3, 4]
    assert (rig.metric("weight_count"), rig.metric("weight_sum")) == (4, 42.75)


@pytest.mark.beyond("Triton raises the exception, but often aborts right after")
@pytest.mark.parametrize(
    ("kind", "arguments", "misuses"),
    [
        (
            "COUNTER",
            "labels={}",
            ["self.metric.increment(-1)", "self.metric.set(1)", "self.metric.observe(1)"],
        ),
        (
            "HISTOGRAM",
            "buckets=[1]",
            ["self.metric.value()", "self.metric.increment(1)", "self.family.Metric()"],
        ),
        (
            "GAUGE",
            "labels={}",
            ["pb.MetricFamily(name='strict', description='', kind=pb.MetricFamily.COUNTER)"],
        ),
    ],
    ids=["counter", "histogram", "one name for two kinds"],
)
def test_misuse_raises_and_harms_nothing(own_rig, kind, arguments, misuses):
    define(own_rig, "strict", kind, arguments)
    for misuse in misuses * 10:
        assert own_rig.evaluate(f"return raised(lambda: {misuse})") == "TritonModelException"
    assert f"# TYPE strict {kind.lower()}" in own_rig.metrics().splitlines()


def test_label_values_are_escaped(rig):
    define(rig, "odd_labels", "GAUGE", r"""labels={'text': 'a"b\\c\nd'}""")
    assert r'odd_labels{text="a\"b\\c\nd"} 0' in rig.metrics().splitlines()


def test_a_sample_lasts_as_long_as_its_family(rig):
    define(rig, "fleeting", "GAUGE")
    rig.evaluate("self.metric = None; self.family.Metric(labels={'shelf': 'top'}).set(3)")
    assert rig.metric("fleeting", shelf="top") == 3
    rig.evaluate("self.family = None")
    until(lambda: "fleeting" not in rig.metrics())


def test_instances_share_a_sample(rig):
    rig.deploy("pair", config(instances(2), family="pair_total", owner="all"), TALLY)
    with rig.busy("pair", 1):
        assert rig.infer("pair", 10).y == 11
    assert rig.metric("pair_total") == 11


def test_models_share_a_family_and_unload_separately(rig):
    for name in ("first", "second"):
        rig.deploy(name, config(family="common_total", owner="both", keep=1), TALLY)
    rig.deploy("third", config(family="common_total", owner="alone"), TALLY)
    assert [rig.infer(name, 2).y for name in ("first", "second", "third")] == [2, 4, 2]
    assert rig.metrics().count("# TYPE common_total ") == 1
    rig.unload("first")
    rig.unload("third")
    assert rig.metric("common_total", owner="alone") is None
    assert rig.infer("second", 1).y == 105
    assert rig.metric("common_total", owner="both") == 105


@pytest.mark.beyond("Triton frees a shared sample as soon as one of its users lets go")
def test_releasing_a_shared_sample_leaves_it_to_its_other_user(tmp_path):
    with Rig(tmp_path) as rig:
        for name in ("leaver", "stayer"):
            rig.add(name, config(family="joint_total", owner="both"), TALLY)
        assert rig.start(*LOAD_ALL, NO_AUTO_COMPLETE).infer("stayer", 1).y == 1
        rig.unload("leaver")
        assert rig.metric("joint_total") == 101
        assert rig.infer("stayer", 1).y == 102


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("tidy", {}),
        pytest.param(
            "careless", {"keep": 1}, marks=pytest.mark.beyond("Triton exports the leftover sample for ever")
        ),
    ],
    ids=["released by finalize", "still held after finalize"],
)
def test_unloading_removes_the_sample_and_loading_starts_afresh(rig, name, parameters):
    rig.deploy(name, config(family=f"{name}_total", owner="me", **parameters), TALLY)
    assert rig.infer(name, 5).y == 5
    rig.unload(name)
    assert rig.journal("finalized") == [105]
    assert rig.metric(f"{name}_total") is None
    assert rig.load(name).ok
    assert rig.infer(name, 1).y == 1


def test_a_reload_in_place_keeps_the_count(rig):
    settings = config(family="reloaded_total", owner="me", keep=1)
    rig.deploy("reloaded", settings, TALLY)
    assert rig.infer("reloaded", 5).y == 5
    rig.deploy("reloaded", settings, TALLY + "# edited\n")
    until(lambda: rig.journal("finalized"))
    assert rig.infer("reloaded", 1).y == 106


def test_a_model_that_holds_metrics_shuts_down_cleanly(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("holder", config(family="held_total", owner="me", keep=1), TALLY)
        assert rig.start(NO_AUTO_COMPLETE).infer("holder", 1).y == 1
        assert rig.server.stop() == 0
        assert rig.journal("finalized") == [101]
        until(lambda: not rig.server.processes())
        assert not rig.server.segments()
