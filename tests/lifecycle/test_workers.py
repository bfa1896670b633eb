"""What the lifecycle promises of real worker processes, beyond the acceptance suite."""

import os
import signal

import pytest

from kit.flags import EXPLICIT, LOAD_ALL
from kit.lab import ask, post_x
from kit.metrics import metric
from kit.rest import index, load, request_load, unload
from kit.server import assert_nothing_left, is_alive
from kit.waiting import until

# In a cycle, so that only a collection frees the model.
COUNTS_TO_THE_END = """
def on_initialize(self):
    self.itself = self
    self.family = pb_utils.MetricFamily(name="steps", description="Steps", kind=pb_utils.MetricFamily.COUNTER)
    self.steps = self.family.Metric(labels={"life": self.life})

def count(self, event):
    self.steps.increment(1)
    pb_utils.Logger.log_info(f"{event} counted {self.steps.value():.0f}")

def on_finalize(self):
    self.count("finalize")

def __del__(self):
    self.count("the destructor")
"""

TIMEOUT = 'parameters { key: "despina.execute_timeout_secs" value { string_value: "0.5" } }'


@pytest.mark.parametrize("ending", ["unload", "shutdown"])
def test_finalize_and_destructors_still_have_metrics_and_the_log(lab, serve, ending):
    lab.model("m", hooks=COUNTS_TO_THE_END)
    server = serve(*LOAD_ALL)
    if ending == "unload":
        unload(server, "m")
        until(lambda: not metric(server, "steps"), what="the series to end")
    assert server.stop() == 0
    assert "finalize counted 1" in server.log()
    assert "the destructor counted 2" in server.log()


def test_a_hung_worker_is_replaced_and_takes_its_series_along(lab, serve):
    lab.model("m", hooks=COUNTS_TO_THE_END, config=TIMEOUT)
    server = serve()
    lab.hold("m", "execute")
    assert "within its timeout of 0.5 s" in post_x(server, "m").json()["error"]
    lab.release("m", "execute")
    assert ask(server, "m") == 1
    hung, replacement = lab.events("initialized")
    assert not is_alive(hung["pid"])
    assert "in gate" in server.log()
    assert metric(server, "steps", life=hung["life"]) == []
    assert metric(server, "steps", life=replacement["life"]) == [0]


def test_an_import_that_hangs_fails_at_the_load_timeout(lab, serve):
    lab.model("m", count=2)
    lab.put("m/1/model.py", "import time\ntime.sleep(600)\n")
    server = serve(EXPLICIT, "--model-load-timeout-secs=1")
    before = {process.pid for process in server.processes()}
    assert "Raise --model-load-timeout-secs" in request_load(server, "m").json()["error"]
    assert {process.pid for process in server.processes()} == before
    assert server.stop() == 0
    assert_nothing_left(server)


@pytest.mark.parametrize("flags", [(), LOAD_ALL], ids=["none", "explicit"])
def test_a_replacement_that_reads_changed_files_says_so(lab, serve, flags):
    lab.model("m")
    server = serve(*flags)
    lab.program("m", add=2)
    os.kill(lab.events("initialized")[0]["pid"], signal.SIGKILL)
    until(lambda: "files that have changed" in index(server)[0].get("reason", ""), what="the warning")
    assert ask(server, "m") == 2
    if flags:
        lab.program("m", add=1)
        load(server, "m")
        assert ask(server, "m") == 1
        assert not index(server)[0].get("reason")
