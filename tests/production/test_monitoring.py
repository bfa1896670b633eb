"""The metrics page, the dashboard and the alert rules, against promtool and a real Prometheus."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import requests
import yaml

from kit.gguf_models import write_random
from kit.gpus import compile_stand_in_driver
from kit.metrics import metrics_page
from kit.models import COPY, model_source, words
from kit.repository import config, write_model
from kit.rest import infer, ok, post, tensor
from kit.server import CHECKOUT, HOST, free_ports, running
from kit.waiting import PATIENCE, until

RULES = CHECKOUT / "deploy/monitoring/alerts.yaml"
RULE_TESTS = Path(__file__).with_name("test_monitoring_alerts.yaml")
DASHBOARD = json.loads((CHECKOUT / "deploy/monitoring/dashboard.json").read_text())
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
PANELS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {"$job": "despina", "$instance": ".*", "$model": ".*", "$__rate_interval": "1m"}
UNRULY = 'a \\"b\\" \\\\ \\n }'

# What promtool's lint may say, and only of the names that are Triton's.
NAMING_ADVICE = {
    'counter metrics should have "_total" suffix',
    "metric names should not contain abbreviated units",
    'non-histogram and non-summary metrics should not have "_count" suffix',
    "metric name should not include type 'histogram'",
    "metric name should not include type 'summary'",
}


def models(repository):
    """Between them and `words`, they have every family."""
    padded = config(
        "dynamic_batching {}", **{"despina.pad.X": 0, "despina.trim.Y": "X", "despina.gate.tolerance": 0}
    )
    write_model(repository, "padded", padded, COPY)
    cached = config("response_cache { enable: true }", f'metric_tags {{ key: "team" value: "{UNRULY}" }}')
    setup = f"""
        self.family = pb.MetricFamily(name="words_total", description="{UNRULY}", kind=pb.MetricFamily.COUNTER)
        self.words = self.family.Metric(labels={{"text": "{UNRULY}"}})
    """
    write_model(repository, "cached", cached, model_source('return reply(Y=value(request, "X"))', setup))
    write_random(repository / "language/1/model.gguf")


def send_traffic(server):
    for model in ("padded", "cached"):
        ok(infer(server, model, tensor("X", "INT32", np.ones((1, 2), int).tolist())))
    for text in ("a b", "boom"):
        post(server, "/v2/models/words/generate_stream", {"text_input": text})
    ok(post(server, "/v2/models/language/generate", {"text_input": "Hello", "parameters": {"max_tokens": 4}}))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    latencies = [f"--metrics-config={kind}_latencies=true" for kind in ("summary", "histogram")]
    gpus = {"LD_LIBRARY_PATH": str(compile_stand_in_driver(tmp_path_factory.mktemp("driver")))}
    with running(
        tmp_path_factory, [models, words], "--cache-config=local,size=1048576", *latencies, env=gpus
    ) as server:
        send_traffic(server)
        yield server


@pytest.fixture(scope="module")
def query(server, tmp_path_factory):
    """query(expression) asks a Prometheus that has scraped the server before and after some traffic."""
    folder = tmp_path_factory.mktemp("prometheus")
    address = f"{HOST}:{free_ports(1)[0]}"
    job = {"job_name": "despina", "static_configs": [{"targets": [server.metrics_url.split("/")[2]]}]}
    settings = {"global": {"scrape_interval": "250ms"}, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (folder / "prometheus.yaml").write_text(json.dumps(settings))

    def ask(expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        answer = requests.get(f"http://{address}/api/v1/query", {"query": expression}, timeout=PATIENCE)
        return ok(answer)["data"]["result"]

    def is_ready():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/-/ready", timeout=PATIENCE).ok

    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
        try:
            until(is_ready, what="Prometheus", interval=0.1)
            until(lambda: ask("up == 1"), what="a scrape", interval=0.1)
            send_traffic(server)
            until(lambda: ask("rate(nv_inference_request_failure[1m]) > 0"), what="the traffic", interval=0.1)
            until(lambda: ask("rate(despina_generated_tokens_total[1m]) > 0"), what="tokens", interval=0.1)
            yield ask
        finally:
            process.kill()


def promtool(*arguments, page=None):
    return subprocess.run(
        ["promtool", *arguments], input=page, capture_output=True, text=True, timeout=PATIENCE
    )


def test_promtool_objects_only_to_the_style_of_tritons_names(server):
    result = promtool("check", "metrics", page=metrics_page(server))
    assert result.returncode == 3, result.stderr  # 1 would be a page that does not parse.
    findings = [line.split(" ", 1) for line in result.stderr.splitlines()]
    assert all(name.startswith("nv_") and advice in NAMING_ADVICE for name, advice in findings), result.stderr


def test_promtool_accepts_the_whole_page_once_tritons_names_are_left_out(server):
    page = re.sub(r"(?m)^(# \w+ )?nv_.*\n", "", metrics_page(server))
    assert "words_total{" in page and "despina_model_instances{" in page
    result = promtool("check", "metrics", page=page)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", [("check", "rules", RULES), ("test", "rules", RULE_TESTS)])
def test_promtool_accepts_the_rules(command):
    result = promtool(*command)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case():
    assert set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text())) == set(ALERTS)


def labels_in(template):
    return set(re.findall(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", template))


def assert_answers(query, expression, labels):
    """A metric, label or value that does not exist would leave the result empty, or without the label."""
    for selector in re.findall(r"\w+\{[^}]*\}", expression):
        assert query(selector), selector
    results = query(expression)
    assert results and all(labels <= result["metric"].keys() for result in results), results
    return results


@pytest.mark.parametrize("title", PANELS)
def test_a_panel_shows_numbers(query, title):
    for target in PANELS[title]:
        results = assert_answers(query, target["expr"], labels_in(target["legendFormat"]))
        assert any(result["value"][1] != "NaN" for result in results)


def test_the_dashboard_shows_every_token_metric():
    names = re.findall(r'"(despina_\w+)"', (CHECKOUT / "src/metrics/token-families.ts").read_text())
    shown = " ".join(target["expr"] for targets in PANELS.values() for target in targets)
    assert names and [name for name in names if name not in shown] == []


def test_the_dashboards_variables_have_values(query):
    found = [
        re.fullmatch(r"label_values\((.*), (\w+)\)", each["query"])
        for each in DASHBOARD["templating"]["list"]
    ]
    assert [match[2] for match in found if match] == ["job", "instance", "model"]
    for match in filter(None, found):
        assert_answers(query, match[1], {match[2]})


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_reads_series_that_exist(query, name):
    rule = ALERTS[name]
    query(rule["expr"])
    without_thresholds = re.sub(r" (>|==) [\d.]+", "", rule["expr"])
    assert_answers(query, without_thresholds, labels_in(rule["annotations"]["summary"]))
