"""Runs the programs that stand around the server in production."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import requests

from kit.waiting import PATIENCE, SOON, until


def run(*argv, status: int = 0, timeout: float = 240, **options) -> str:
    """The output of a command: the standard one if it succeeds, and both if it is meant to fail."""
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == status, f"{argv}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout if status == 0 else done.stdout + done.stderr


class Daemon:
    """A program in a process group of its own, which ends with the `with` block."""

    def __init__(self, argv: list, log_path: Path, url: str, **options) -> None:
        self.url = url
        self._log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, argv)), stdout=log, stderr=subprocess.STDOUT, start_new_session=True, **options
            )

    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def wait_for(self, path: str, **options) -> None:
        """Waits until a GET of the path succeeds."""

        def answers() -> bool:
            assert self.process.poll() is None, self.log()[-3000:]
            with contextlib.suppress(requests.ConnectionError, requests.Timeout):
                return requests.get(self.url + path, timeout=SOON, **options).ok
            return False

        until(answers, 3 * PATIENCE, f"{self.url}{path}; see {self._log_path}", interval=0.05)

    def __enter__(self) -> Daemon:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def self_signed(folder: Path) -> tuple[Path, Path]:
    """A certificate for 127.0.0.1 and its key, named as in a Kubernetes Secret."""
    folder.mkdir(parents=True, exist_ok=True)
    certificate, key = folder / "tls.crt", folder / "tls.key"
    what = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *what.split(), "-out", certificate, "-keyout", key)
    return certificate, key
