"""The Helm chart, against a real API server and a real Despina."""

import json
import os
import secrets

import grpc
import pytest
import requests
import yaml
from tritonclient.grpc import service_pb2, service_pb2_grpc

from chart import CHART, Pod, any_ports, helm, pod_of, render
from kit.models import addsub
from kit.rest import LEFT, RIGHT, get, ok, outputs, post
from kit.server import CHECKOUT, HOST, free_ports
from kit.waiting import PATIENCE
from programs import Daemon, run, self_signed

SECRETS = {
    "keys": {"inferenceSecretName": "users", "adminSecretName": "admins"},
    "tls": {"secretName": "certificate"},
}
GPU = {
    "runtimeClassName": "nvidia",
    "rollout": {"maxSurge": 0, "maxUnavailable": 1},
    "resources": {"limits": {"nvidia.com/gpu": 1}},
}
EVERYTHING = {
    **SECRETS,
    **GPU,
    "s3": {"secretName": "s3"},
    "podLabels": {"azure.workload.identity/use": "true"},
    "autoscaling": {"enabled": True},
    "disruptionBudget": {"maxUnavailable": "25%"},
    "service": {"sessionAffinity": "ClientIP", "annotations": {"note": "a: b # c"}},
    "extraArgs": ["--id=it's: {quoted}"],
    "env": [{"name": "OMP_NUM_THREADS", "value": "1"}],
    "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
    "volumeMounts": [{"name": "models", "mountPath": "/models", "readOnly": True}],
}


@pytest.fixture
def cluster(tmp_path):
    """Calls a kube-apiserver that has no nodes and no controllers. Its kubeconfig is in `tmp_path`."""
    client, peer, port = free_ports(3)
    certificate, key = self_signed(tmp_path)
    token = secrets.token_hex()
    (tmp_path / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    store, peers, url = f"http://{HOST}:{client}", f"http://{HOST}:{peer}", f"https://{HOST}:{port}"
    etcd = f"""etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    api = f"""kube-apiserver --etcd-servers={store} --bind-address={HOST} --advertise-address={HOST}
        --secure-port={port} --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
        --authorization-mode=RBAC --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer={url} --service-account-key-file={key.name}
        --service-account-signing-key-file={key.name}"""
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    access = {"verify": str(certificate), "headers": {"Authorization": f"Bearer {token}"}}

    def call(path, body=None):
        response = (get if body is None else post)(server, path, **access, **({"body": body} if body else {}))
        assert response.ok and "Warning" not in response.headers, (response.text, response.headers)
        return response.json()

    options = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}}
    with (
        Daemon(etcd.split(), tmp_path / "etcd.log", store, **options),
        Daemon(api.split(), tmp_path / "api.log", url, **options) as server,
    ):
        server.wait_for("/readyz", **access)
        yield call


def test_an_api_server_takes_an_install_and_an_upgrade_under_the_restricted_policy(cluster, tmp_path):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster("/api/v1/namespaces", {"metadata": {"name": "serving", "labels": labels}})
    cluster("/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"})
    for values in ({}, EVERYTHING):
        helm(tmp_path, "upgrade", "--install", "--namespace=serving", "test", values=values)
        deployment = cluster("/apis/apps/v1/namespaces/serving/deployments/test-despina")
        # The policy judges pods, and no controller runs here to make one.
        pod = {"metadata": {"name": "replica"}, "spec": deployment["spec"]["template"]["spec"]}
        cluster("/api/v1/namespaces/serving/pods?dryRun=All", pod)
    assert pod["spec"]["containers"][0]["args"][-1] == EVERYTHING["extraArgs"][0]
    assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "s3"}}]
    assert deployment["spec"]["template"]["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"memory": "2Gi", "nvidia.com/gpu": "1"}
    assert deployment["spec"]["strategy"]["rollingUpdate"] == GPU["rollout"]
    scaler = cluster("/apis/autoscaling/v2/namespaces/serving/horizontalpodautoscalers/test-despina")
    assert scaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    budget = cluster("/apis/policy/v1/namespaces/serving/poddisruptionbudgets/test-despina")
    service = cluster("/api/v1/namespaces/serving/services/test-despina")
    pod_labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert budget["spec"]["selector"]["matchLabels"] == service["spec"]["selector"]
    assert {**service["spec"]["selector"], **EVERYTHING["podLabels"]} == pod_labels


def test_the_chart_passes_lint_and_has_the_version_of_the_package(tmp_path):
    helm(tmp_path, "lint", "--strict", values={**EVERYTHING, "podMonitor": {"enabled": True}})
    version = json.loads((CHECKOUT / "package.json").read_text())["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_grace_period_outlasts_the_drain(tmp_path):
    pod = pod_of(render(tmp_path, shutdown={"delaySecs": 20, "exitTimeoutSecs": 100}))
    assert {"--shutdown-delay-secs=20", "--exit-timeout-secs=100"} <= set(pod["containers"][0]["args"])
    assert pod["terminationGracePeriodSeconds"] == 135


@pytest.mark.parametrize("values", [{}, {"rollout": None, "runtimeClassName": None}])
def test_by_default_a_rollout_only_surges_and_the_runtime_is_the_clusters(tmp_path, values):
    objects = render(tmp_path, **values)
    strategy = objects["Deployment"]["spec"]["strategy"]
    assert strategy == {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}}
    assert "runtimeClassName" not in pod_of(objects)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"models": {}}, "Set models.repository"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"ports": {"http": 80}}, "ports/http"),
        ({"rollout": {"maxSurge": 0}}, "both 0"),
        ({"rollout": {"maxSurge": "0%"}}, "both 0"),
        ({"rollout": {"maxSurge": "one"}}, "rollout/maxSurge"),
        ({"extraArgs": ["--exit-timeout-secs=600"]}, "Set it under shutdown"),
    ],
)
def test_bad_values_are_refused_by_name(tmp_path, values, complaint):
    assert complaint in helm(tmp_path, "template", "test", values=values, status=1)


def test_mounted_secrets_give_tls_and_keys_and_the_probes_still_pass(tmp_path, repository):
    addsub(repository)
    ports = any_ports()
    spec = pod_of(render(tmp_path, models={"repository": str(repository)}, ports=ports, **SECRETS))
    (container,) = spec["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for volume in spec["volumes"]:
        if secret := volume.get("secret"):
            folder = str(tmp_path / secret["secretName"])
            container["args"] = [arg.replace(mounts[volume["name"]], folder) for arg in container["args"]]
    certificate, _ = self_signed(tmp_path / "certificate")
    for role in ("users", "admins"):
        (tmp_path / role).mkdir()
        (tmp_path / role / "keys").write_text(f"the-long-key-of-the-{role}\n")

    def send(path, role, body=None):
        headers = {"Authorization": f"Bearer the-long-key-of-the-{role}"}
        return post(pod, path, body, headers=headers, verify=str(certificate))

    with Pod(spec, HOST, tmp_path, {}) as pod:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            pod.wait_for(container[probe]["httpGet"]["path"], verify=str(certificate))
        request = {"inputs": [LEFT, RIGHT]}
        assert send("/v2/models/addsub/infer", "strangers", request).status_code == 401
        assert outputs(send("/v2/models/addsub/infer", "users", request))["SUM"] == [11, 22]
        assert send("/v2/logging", "users", {}).status_code == 403
        ok(send("/v2/logging", "admins", {}))
        assert requests.get(pod.metrics_url, timeout=PATIENCE).ok
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        with grpc.secure_channel(f"{HOST}:{ports['grpc']}", credentials) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            assert stub.ServerReady(service_pb2.ServerReadyRequest(), timeout=PATIENCE).ready


def test_the_adapters_rule_gives_the_autoscaler_a_mean_wait_for_each_pod(tmp_path):
    values = yaml.safe_load((CHECKOUT / "deploy/prometheus-adapter-values.yaml").read_text())
    (rule,) = values["rules"]["custom"]
    scaler = render(tmp_path, autoscaling={"enabled": True})["HorizontalPodAutoscaler"]
    assert scaler["spec"]["metrics"][0]["pods"]["metric"]["name"] == rule["name"]["as"]
    growth = {
        'nv_inference_queue_duration_us{pod="busy",model="a"}': 3_000_000,
        'nv_inference_queue_duration_us{pod="busy",model="b"}': 0,
        'nv_inference_queue_duration_us{pod="idle",model="a"}': 0,
        'nv_inference_request_success{pod="busy",model="a"}': 15,
        'nv_inference_request_success{pod="busy",model="b"}': 45,
        'nv_inference_request_success{pod="idle",model="a"}': 0,
    }
    query = rule["metricsQuery"].replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'pod!=""')
    expected = [{"labels": '{pod="busy"}', "value": 50}, {"labels": '{pod="idle"}', "value": 0}]
    case = {
        "interval": "15s",
        "input_series": [{"series": name, "values": f"0+{step}x10"} for name, step in growth.items()],
        "promql_expr_test": [{"expr": f"round({query})", "eval_time": "2m", "exp_samples": expected}],
    }
    (tmp_path / "rule.json").write_text(json.dumps({"tests": [case]}))
    run("promtool", "test", "rules", tmp_path / "rule.json")
