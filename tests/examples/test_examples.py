"""The models in examples/, and `npm start`."""

import json
import os
import runpy
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

from kit.metrics import metric
from kit.rest import assert_error, events, infer, ok, outputs, post, tensor
from kit.server import CHECKOUT, HOST, free_ports, is_alive, running
from kit.waiting import PATIENCE, eventually, until

EXAMPLES = CHECKOUT / "examples"
ZERO = "...##... ..####.. ..#..#.. .##..##. .##..##. ..#..#.. ..####.. ...##..."


def copy_examples(repository):
    shutil.copytree(EXAMPLES / "models", repository, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [copy_examples]) as server:
        yield server


def test_digits_reads_digits_that_it_was_not_trained_on(server):
    _, pixels, _, digits = runpy.run_path(str(EXAMPLES / "train_digits.py"))["split"]()
    best = [{"name": "probabilities", "parameters": {"classification": 1}}]
    labels = []
    for batch in np.array_split(pixels, 8):
        response = infer(server, "digits", tensor("pixels", "FP32", batch.tolist()), outputs=best)
        labels += [entry.split(":")[2] for entry in outputs(response)["probabilities"]]
    names = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
    assert len(labels) == 360 and np.mean(names[digits] == labels) > 0.95


def test_sketch_to_pixels_inks_the_marked_cells(server):
    response = infer(server, "sketch_to_pixels", tensor("sketch", "BYTES", [["#." * 32], ["." * 64]]))
    assert outputs(response) == {"pixels": [16, 0] * 32 + [0] * 64}


def test_sketch_to_pixels_refuses_a_sketch_of_another_size(server):
    assert_error(infer(server, "sketch_to_pixels", tensor("sketch", "BYTES", [["#.#"]])), 400, "eight rows")


def test_read_sketch_joins_the_two(server):
    probabilities = ok(post(server, "/v2/models/read_sketch/generate", {"sketch": ZERO}))["probabilities"]
    assert len(probabilities) == 10 and probabilities[0] > 0.9


def test_word_count_keeps_its_own_metrics(server):
    for text, words in [("a moon of Neptune", 4), ("Despina", 1)]:
        assert ok(post(server, "/v2/models/word_count/generate", {"text": text}))["words"] == words
    eventually(lambda: metric(server, "words_total", model="word_count"), [5])
    eventually(lambda: metric(server, "text_words_bucket", model="word_count"), [1, 2, 2, 2])


def test_countdown_streams(server):
    response = post(server, "/v2/models/countdown/generate_stream", {"start": 3})
    assert [event["number"] for event in events(response)] == [3, 2, 1]


def test_npm_start_prints_a_curl_line_that_works_and_ends_cleanly_on_ctrl_c(tmp_path):
    ports = dict(zip(("http", "grpc", "metrics"), free_ports(3), strict=True))
    log = tmp_path / "log"
    with log.open("w") as output:
        npm = psutil.Popen(
            ["npm", "start", "--", *(f"--{name}-port={port}" for name, port in ports.items())],
            cwd=CHECKOUT,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def curl_line():
        assert npm.poll() is None, log.read_text()
        return next((line for line in log.read_text().split("\n")[:-1] if line.startswith("curl ")), None)

    try:
        line = until(curl_line, 120, "the curl line")  # The first start installs NumPy.
        answer = subprocess.run(line, shell=True, capture_output=True, check=True, timeout=PATIENCE)
        assert json.loads(answer.stdout)["outputs"][0]["data"][0].endswith(":7:seven")

        family = npm.children(recursive=True)
        sockets = [socket for process in family for socket in process.net_connections()]
        listening = [socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN]
        assert {(ip.removeprefix("::ffff:"), port) for ip, port in listening} == {
            (HOST, p) for p in ports.values()
        }

        os.killpg(npm.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert npm.wait(PATIENCE) == 0, log.read_text()
        until(lambda: not any(is_alive(process.pid) for process in family), what="every process to end")
    finally:
        if npm.poll() is None:
            os.killpg(npm.pid, signal.SIGKILL)
            npm.wait()


def test_npm_start_names_a_missing_python_and_the_remedy(tmp_path):
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    env = {**os.environ, "PYTHON": str(tmp_path / "no-python")}
    result = subprocess.run(
        ["node", "scripts/start.mjs"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "no-python' was not found. Install Python 3.9 or later" in result.stderr
