"""The TypeScript models and the embedded server in examples/."""

import shutil
import subprocess

import pytest

from kit.metrics import metric
from kit.rest import events, infer, outputs, post, tensor
from kit.server import CHECKOUT, assert_nothing_left, running
from kit.waiting import eventually


def copy_models(repository):
    for name in ("letter_counts", "split_words"):
        shutil.copytree(CHECKOUT / "examples/models" / name, repository / name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [copy_models]) as server:
        yield server
        assert server.stop() == 0
        assert_nothing_left(server)


def test_letter_counts_counts_each_row(server):
    response = infer(server, "letter_counts", tensor("text", "BYTES", [["Abba"], ["z!"]]))
    assert outputs(response) == {"counts": [2, 2] + [0] * 49 + [1]}


def test_split_words_streams_and_counts(server):
    response = post(server, "/v2/models/split_words/generate_stream", {"text": "a  moon"})
    assert [event["word"] for event in events(response)] == ["a", "moon"]
    eventually(lambda: metric(server, "split_words_sent_total"), [2])


def test_the_embedded_server_prints_its_results_and_ends():
    command = ["node", "--import=tsx", "examples/library/embedded.ts"]
    result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "a, b, c: 5, 2, 1\na\nmoon\nof\nNeptune\n"
