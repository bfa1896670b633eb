"""The pinned environment, made for real from a python3 that has no packages."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import requests

from kit.command import ANY_PORTS, finish, serving, start
from kit.server import Server

LOOPBACK = [f"--{name}-address=127.0.0.1" for name in ("http", "grpc", "metrics")]
CONFIG = """
backend: "python"
input { name: "text" data_type: TYPE_STRING dims: 1 }
output { name: "facts" data_type: TYPE_STRING dims: 1 }
parameters { key: "despina.environment" value { string_value: "transformers" } }
"""
MODEL = """
import importlib.util, json, sys
import numpy as np, torch, torchvision, transformers
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
        network = transformers.BertModel(transformers.BertConfig(**sizes))
        facts = {
            "shape": network(torch.tensor([[1, 2, 3]])).last_hidden_state.shape,
            "torch": torch.__file__,
            "cuda": torch.version.cuda,
            "has_more": importlib.util.find_spec("einops") is not None,
        }
        return [pb.InferenceResponse([pb.Tensor("facts", np.array([json.dumps(facts)], object))])]
"""


def facts(server):
    answer = requests.post(f"{server.url}/v2/models/tiny/generate", json={"text": "x"}, timeout=120)
    return json.loads(answer.json()["facts"])


@pytest.mark.timeout(900)
def test_serve_makes_the_environment_and_a_model_may_add_to_it(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    cache = tmp_path / "cache"
    env = {
        "PATH": f"{tmp_path}/bare/bin{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(cache),
        "CUDA_VISIBLE_DEVICES": "",
    }
    models = tmp_path / "models"
    (models / "tiny/1").mkdir(parents=True)
    (models / "tiny/config.pbtxt").write_text(CONFIG)
    (models / "tiny/1/model.py").write_text(MODEL)
    (models / "tiny/requirements.txt").write_text("torch>=2.6\ntransformers>=5.0,<6\n")

    def refusal():
        return finish(start(f"--model-repository={models}", *LOOPBACK, *ANY_PORTS, env=env), 1)

    try:
        assert "run despina serve once" in refusal()
        with serving(models, tmp_path, env=env) as server:
            first = facts(server.wait(timeout=600))
            print(server.log())
            assert "installing the environment 'transformers', about" in server.log()
            assert first["shape"] == [1, 3, 8] and first["cuda"] is None and not first["has_more"]
            assert first["torch"].startswith(f"{cache}/despina/python/transformers-conda-")

        with (models / "tiny/requirements.txt").open("a") as file:
            file.write("einops\n")
        assert "needs einops" in refusal()
        with Server(models, "--python-install-requirements", env=env) as server:
            assert facts(server.wait(timeout=240)) == {**first, "has_more": True}
    finally:
        shutil.rmtree(cache, ignore_errors=True)  # pytest would keep its gigabytes.
