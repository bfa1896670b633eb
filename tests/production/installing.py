"""What the tests of the package and of the image share."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

from kit.rest import ok, post
from kit.server import CHECKOUT, HOST
from programs import run

ZERO = "...##... ..####.. ..#..#.. .##..##. .##..##. ..#..#.. ..####.. ...##..."


def copy_sources(target: Path) -> Path:
    """The checkout as a fresh clone would have it, with the changes that are not committed yet."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name)
    return target


@contextlib.contextmanager
def user_environment() -> Iterator[dict[str, str]]:
    """Without the settings that `npm run` passes down. ONNX Runtime's downloader meets a refusing proxy."""
    ours = ("npm_", "NODE_OPTIONS", "ONNXRUNTIME_", "GLOBAL_AGENT_")
    env = {k: v for k, v in os.environ.items() if not k.startswith(ours) or k == "npm_config_registry"}
    env["PATH"] = os.pathsep.join(p for p in env["PATH"].split(os.pathsep) if "node_modules" not in p)
    quiet = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    with socket.socket() as never_listening:
        never_listening.bind((HOST, 0))
        proxy = f"http://{HOST}:{never_listening.getsockname()[1]}"
        yield {**env, **quiet, "GLOBAL_AGENT_HTTP_PROXY": proxy, "GLOBAL_AGENT_HTTPS_PROXY": proxy}


def copy_examples(repository: Path) -> Path:
    return shutil.copytree(CHECKOUT / "examples/models", repository, dirs_exist_ok=True)


def assert_serves_examples(server) -> None:
    """Python, ONNX (a step of the ensemble) and TypeScript."""
    assert ok(post(server, "/v2/models/word_count/generate", {"text": "a moon of Neptune"}))["words"] == 4
    assert ok(post(server, "/v2/models/read_sketch/generate", {"sketch": ZERO}))["probabilities"][0] > 0.9
    assert ok(post(server, "/v2/models/letter_counts/generate", {"text": "abba"}))["counts"][:3] == [2, 2, 0]
