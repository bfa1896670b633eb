"""Starts a Triton-compatible server as a child process and watches it from outside."""

from __future__ import annotations

import collections
import contextlib
import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import requests

from kit.waiting import PATIENCE, SOON, until

HOST = "127.0.0.1"
CHECKOUT = Path(__file__).resolve().parents[2]
SERVER_CMD = os.environ.get("SERVER_CMD") or shlex.join(["node", str(CHECKOUT / "dist/cli/main.js")])
_claims: collections.deque[socket.socket] = collections.deque()
CLAIMS_KEPT = 90


def _claim(port: int) -> bool:
    """A TCP port looks free until its server binds it. Holding its UDP twin keeps every other test off it."""
    twin = socket.socket(type=socket.SOCK_DGRAM)
    try:
        twin.bind((HOST, port))
        socket.create_server((HOST, port)).close()
    except OSError:
        twin.close()
        return False
    _claims.append(twin)
    if len(_claims) > CLAIMS_KEPT:
        _claims.popleft().close()
    return True


def free_ports(count: int) -> list[int]:
    """Ports below the range that the kernel hands to outgoing connections, which could take them."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(range(20000, 32000), 200):
        if _claim(port):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise RuntimeError("no free ports")


class Server:
    """One server on free loopback ports. Its log is written beside the repository."""

    def __init__(
        self,
        repository: Path,
        *flags: str,
        command: str = SERVER_CMD,
        env: dict[str, str] | None = None,
    ) -> None:
        http, grpc, metrics = free_ports(3)
        self.repository = Path(repository)
        self.http = f"{HOST}:{http}"
        self.grpc = f"{HOST}:{grpc}"
        self.url = f"http://{self.http}"
        self.metrics_url = f"http://{HOST}:{metrics}/metrics"
        self.log_path = self.repository.parent / f"server-{http}.log"
        self._tag = uuid.uuid4().hex
        self._segments_seen: set[str] = set()
        argv = [
            *shlex.split(command),
            f"--model-repository={repository}",
            *(f"--{name}-address={HOST}" for name in ("http", "grpc", "metrics")),
            f"--http-port={http}",
            f"--grpc-port={grpc}",
            f"--metrics-port={metrics}",
            *flags,
        ]
        # Python models run in the `python3` found first on PATH: make it this one.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                argv,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PATH": path, "ACCEPTANCE_TAG": self._tag, **(env or {})},
                start_new_session=True,
            )

    def wait(self, probe: str = "ready", timeout: float = 60) -> Server:
        """Waits until /v2/health/<probe> answers 200."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self.process.poll() is None:
            with contextlib.suppress(requests.RequestException):
                if requests.get(f"{self.url}/v2/health/{probe}", timeout=2).ok:
                    return self
            time.sleep(0.02)
        self.close()
        raise RuntimeError(f"the server never became {probe}:\n{self.log()[-3000:]}")

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def processes(self) -> list[psutil.Process]:
        """Every live process that this server started, orphans and the server itself included."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("ACCEPTANCE_TAG") == self._tag:
                    found.append(process)
        return found

    def segments(self) -> set[str]:
        """Files in /dev/shm that this server has been seen to map and that still exist."""
        for process in self.processes():
            try:
                lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
            except OSError:
                continue
            self._segments_seen |= {x[x.index("/dev/shm/") :] for x in lines if "/dev/shm/" in x}
        return {path for path in self._segments_seen if os.path.exists(path)}

    def stop(self, how: int = signal.SIGINT, timeout: float = 45) -> int:
        """Signals the main process only, and returns its exit status."""
        self.segments()
        self.process.send_signal(how)
        return self.process.wait(timeout)

    def close(self) -> None:
        """Ends this server's own processes at once and removes the segments that they left."""
        self.segments()
        scratch_folders = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                command = process.cmdline()
                if command[-2:-1] == ["despina-reaper"]:  # Killed, it cannot remove its folder.
                    scratch_folders.append(command[-1])
                process.kill()
        self.process.kill()  # The search can miss it, and the wait would then never end.
        self.process.wait()
        for folder in scratch_folders:
            shutil.rmtree(folder, ignore_errors=True)
        for path in self.segments():
            if "acceptance_client" not in path:
                Path(path).unlink(missing_ok=True)

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def running(tmp_path_factory, models, *flags, probe="ready", env=None):
    """A server on a new repository, which each function in `models` writes to."""
    repository = tmp_path_factory.mktemp("server") / "models"
    repository.mkdir()
    for write in models:
        write(repository)
    with Server(repository, *flags, env=env) as server:
        yield server.wait(probe) if probe else server


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descriptors(pid: int) -> dict[str, str]:
    """What each open descriptor leads to, by its path in /proc."""
    found = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It has been closed since the listing.
            found[str(path)] = os.readlink(path)
    return found


def assert_nothing_left(server, timeout: float = SOON) -> None:
    """After the server has ended: none of its processes and none of its shared memory."""
    until(lambda: not server.processes(), timeout, "every process to end")
    assert server.segments() == set()


def exit_status(server, timeout: float = PATIENCE) -> int:
    """Waits for the server to end, noting its shared memory while it runs."""

    def ended() -> bool:
        server.segments()
        return server.process.poll() is not None

    until(ended, timeout, "the server to exit")
    return server.process.returncode
