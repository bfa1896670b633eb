"""The install of a pinned environment, with a stand-in for micromamba that never ends."""

import os
import signal

from kit.command import serving
from kit.server import assert_nothing_left
from kit.waiting import until

CONFIG = """
backend: "python"
parameters { key: "despina.environment" value { string_value: "transformers" } }
"""


def test_it_outlasts_the_load_timeout_and_a_signal_leaves_nothing(repository, tmp_path):
    (repository / "slow/1").mkdir(parents=True)
    (repository / "slow/config.pbtxt").write_text(CONFIG)
    (repository / "slow/1/model.py").touch()
    (tmp_path / "micromamba").write_text('#!/bin/sh\nmkdir "$4"; echo linking; sleep 600\n')
    (tmp_path / "micromamba").chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
    }
    with serving(
        repository, tmp_path, "--model-load-timeout-secs=1", "--exit-timeout-secs=0", env=env
    ) as server:
        until(lambda: "s: linking" in server.log() or server.process.poll() is not None)
        assert "s: linking" in server.log() and "did not start" not in server.log()
        server.stop(signal.SIGTERM)
        assert_nothing_left(server)
    assert [path.suffix for path in (tmp_path / "despina/python").iterdir()] == [".lock"]
