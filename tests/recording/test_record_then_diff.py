"""Traffic recorded in front of Triton (REFERENCE_CMD), or else of Despina, is replayed on Despina."""

import contextlib
import json
import os
import shlex
from pathlib import Path

from kit import command
from kit.flags import LOAD_ALL, NO_AUTO_COMPLETE
from kit.recordings import Proxy, assert_holds_traffic, send_traffic, write_models
from kit.rest import load
from kit.server import Server


def triton(repository):
    if not (start := os.environ.get("REFERENCE_CMD")):
        return contextlib.nullcontext()
    # The Python beside it has NumPy 1. With NumPy 2, Triton's outputs are empty.
    path = f"{Path(shlex.split(start)[0]).parent}{os.pathsep}{os.environ['PATH']}"
    return Server(repository, command=start, env={"PATH": path}).wait()


def test_a_recording_replays_with_no_difference_until_a_model_changes_by_1_percent(
    repository, serve, tmp_path
):
    write_models(repository)
    despina = serve(*LOAD_ALL, NO_AUTO_COMPLETE)
    with triton(repository) as reference:
        upstream = reference or despina
        with Proxy(tmp_path / "traffic.rec", upstream.http, upstream.grpc) as proxy:
            send_traffic(proxy)
            proxy.stop()
    assert_holds_traffic(proxy.path)

    def diff(status):
        return json.loads(command.finish(command.start("diff", proxy.path, despina.grpc, "--json"), status))

    same = diff(0)
    assert (same["verdict"], same["compared"]) == ("same", 20)

    source = repository / "scale/1/model.py"
    source.write_text(source.read_text().replace("np.float32(2)", "np.float32(2.02)"))
    load(despina, "scale")
    assert [model["name"] for model in diff(1)["models"] if model["differs"]] == ["scale", "twice"]
