"""Three replicas with the chart's arguments, on one S3 repository and behind Traefik."""

import contextlib
import time

import pytest
from balancer import PROTOCOLS, Balancer
from traffic import CALLERS, Traffic

from chart import Pod, any_ports, pod_of, render
from kit.metrics import metric
from kit.models import model_source
from kit.repository import port
from kit.rest import healthy, index
from kit.waiting import PATIENCE, eventually, later, until

OLD = ["127.0.0.11", "127.0.0.12", "127.0.0.13"]
NEW = ["127.0.0.21", "127.0.0.22", "127.0.0.23"]
CONFIG = 'backend: "python"\n' + port("input", "X") + port("output", "WHO", data_type="STRING", dims="1")


def answering(edition, first="time.sleep(0.005)"):
    return model_source(f'import os\n{first}\nreturn reply(WHO=text(os.environ["POD_IP"] + " {edition}"))')


def answers(addresses, edition):
    return {f"{address} {edition}" for address in addresses}


def broken_models(pod):
    return {model["name"] for model in index(pod) if "ZeroDivisionError" in model.get("reason", "")}


class Deployment:
    def __init__(self, bucket, folder, owned):
        ports = any_ports()
        models = {"repository": bucket.url(), "pollSecs": 1}
        self.spec = pod_of(render(folder, models=models, ports=ports, shutdown={"delaySecs": 4}))
        self._start = lambda address: owned.enter_context(Pod(self.spec, address, folder, bucket.env))
        self.pods = [self._start(address) for address in OLD]
        self.balancer = owned.enter_context(Balancer(OLD + NEW, ports, self.pods[0].readiness_path, folder))
        self._wait_for_pods()

    def add(self, address):
        self.pods.append(self._start(address))
        self._wait_for_pods()

    def traffic(self, *manners):
        doors = [f"{protocol}-{manner}" for protocol in PROTOCOLS for manner in manners]
        return Traffic({door: self.balancer.doors[door] for door in doors}, "who")

    def _wait_for_pods(self):
        for pod in self.pods:
            pod.wait_for(pod.readiness_path)
        self.balancer.wait_until_using({pod.address for pod in self.pods})


@pytest.fixture
def deployment(bucket, tmp_path):
    hold = f"while not os.path.exists({str(tmp_path / 'release')!r}): time.sleep(0.02)"
    for name, source in [("who", answering("first")), ("held", answering("held", hold))]:
        bucket.put_all({f"models/{name}/config.pbtxt": CONFIG, f"models/{name}/1/model.py": source})
    with contextlib.ExitStack() as owned:
        yield Deployment(bucket, tmp_path, owned)


def test_no_request_fails_through_a_rolling_restart_and_model_updates(deployment, bucket):
    with deployment.traffic("request", "connection") as traffic:
        traffic.wait_for_answers(answers(OLD, "first"))
        stopped = []
        for address in NEW:
            deployment.add(address)
            # As on Kubernetes, the signal comes while the balancer still uses the pod.
            stopped.append(deployment.pods.pop(0))
            stopped[-1].process.terminate()
        for pod in stopped:
            assert pod.process.wait(deployment.spec["terminationGracePeriodSeconds"]) == 0, pod.log()
        traffic.wait_for_answers(answers(NEW, "first"))

        bucket.put("models/who/2/model.py", answering("second"))
        traffic.wait_for_answers(answers(NEW, "second"))

        # A broken upload reaches every replica at once, and must take none of them out of service.
        bucket.put("models/new/config.pbtxt", CONFIG)
        bucket.put_all({"models/who/3/model.py": "1 / 0", "models/new/1/model.py": "1 / 0"})
        for pod in deployment.pods:
            until(lambda: broken_models(pod) == {"who", "new"}, interval=0.1)
            assert healthy(pod, "health/ready")
        traffic.wait_for_answers(answers(NEW, "second"))
    assert traffic.failures() == []


def test_a_killed_replica_loses_only_the_requests_that_it_held(deployment, tmp_path):
    def hold(protocol):
        with CALLERS[protocol](deployment.balancer.doors[f"{protocol}-redial"]) as call:
            return call("held")

    # Each replica gets one request of each protocol: it runs one, and the other waits.
    held = {protocol: [later(hold, protocol) for _ in OLD] for protocol in PROTOCOLS}
    for pod in deployment.pods:
        eventually(lambda: metric(pod, "nv_inference_pending_request_count", model="held"), [1])

    with deployment.traffic("redial") as traffic:
        traffic.wait_for_answers(answers(OLD, "first"))
        deployment.pods[0].process.kill()
        until(lambda: all(any(call.done() for call in calls) for calls in held.values()), interval=0.001)
        dead = time.monotonic()
        traffic.wait_for_answers(answers(OLD[1:], "first"))
    assert [failure for failure in traffic.failures() if failure.sent > dead] == []
    assert len(traffic.failures()) <= 3 * len(PROTOCOLS)  # One for each client.

    (tmp_path / "release").touch()
    for calls in held.values():
        answered = [call.result() for call in calls if not call.exception(PATIENCE)]
        assert sorted(answered) == sorted(answers(OLD[1:], "held"))
