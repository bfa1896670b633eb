"""Runs a contender that is not Despina."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import requests

from kit.waiting import until


@contextlib.contextmanager
def running(command: list[object], log: Path, **options: object) -> Iterator[subprocess.Popen]:
    with log.open("w") as output:
        streams = {"stdout": output, "stderr": output}
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **streams | options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(url: str, process: subprocess.Popen, log: Path) -> None:
    def answers() -> bool:
        assert process.poll() is None, log.read_text()[-3000:]
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(url, timeout=30).ok
        return False

    until(answers, 120, url, 0.1)
