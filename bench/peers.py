"""mosec and MLServer on the small JSON load. RIVALS_BIN names the folder with their `python`."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import requests

from kit.server import HOST, free_ports
from kit.waiting import until
from report import Row, Settings
from workloads import WORKLOADS, both_servers, completed, http_request, scratch_folder, values, wrk_command

RIVALS = Path(__file__).parent / "rivals"
WORK = WORKLOADS["json-32"]
PATH, _, BODY = http_request(WORK)
JSON = {"Content-Type": "application/json"}


def answer(url: str) -> list[float] | None:
    with contextlib.suppress(requests.ConnectionError):
        if (response := requests.post(url, BODY, headers=JSON, timeout=30)).ok:
            return response.json()["outputs"][0]["data"]
    return None


@contextlib.contextmanager
def rival(program: str, *arguments: object, url: str, folder: Path) -> Iterator[str]:
    command = [str(Path(os.environ["RIVALS_BIN"]) / program), *map(str, arguments)]
    with (folder / f"{program}.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
    try:
        np.testing.assert_allclose(until(lambda: answer(url), 60, url, 0.2), values(WORK)[0] + 1, atol=1e-5)
        yield url
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def mosec(folder: Path) -> contextlib.AbstractContextManager[str]:
    (port,) = free_ports(1)
    options = "--address", HOST, "--port", port, "--path", folder / "mosec"
    return rival(
        "python", RIVALS / "mosec_server.py", *options, url=f"http://{HOST}:{port}/inference", folder=folder
    )


def mlserver(folder: Path) -> contextlib.AbstractContextManager[str]:
    ports = dict(zip(("http_port", "grpc_port", "metrics_port"), free_ports(3), strict=True))
    model = {"name": WORK.model, "implementation": "mlserver_model.AddOne"}
    shutil.copy(RIVALS / "mlserver_model.py", folder)
    (folder / "settings.json").write_text(json.dumps({"host": HOST, "debug": False, **ports}))
    (folder / "model-settings.json").write_text(json.dumps(model))
    return rival("mlserver", "start", folder, url=f"http://{HOST}:{ports['http_port']}{PATH}", folder=folder)


def run(settings: Settings) -> Iterator[Row]:
    with (
        scratch_folder() as scratch,
        both_servers(scratch) as (ours, triton),
        contextlib.ExitStack() as stack,
    ):
        urls = {"Triton": triton.url + PATH, "Despina": ours.url + PATH}
        urls |= {
            "mosec": stack.enter_context(mosec(scratch)),
            "MLServer": stack.enter_context(mlserver(scratch)),
        }
        commands = [
            wrk_command(url, JSON, BODY, WORK.clients, settings.seconds, scratch) for url in urls.values()
        ]
        rounds = [list(map(completed, commands)) for _ in range(1 + settings.rounds)]
    rates = dict(zip(urls, np.median(rounds[1:], axis=0) / settings.seconds, strict=True))
    reference = rates.pop("Triton")
    for name, rate in rates.items():
        yield Row(f"{name} over Triton, json-32", rate / reference, f"{rate:.0f} and {reference:.0f}/s")
