"""Runs despina's sub-commands."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from pathlib import Path

from kit.server import SERVER_CMD, Server
from kit.waiting import PATIENCE, until

ANY_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]


def start(*arguments, env=None, cwd=None) -> subprocess.Popen:
    """Its standard error goes to its standard output."""
    return subprocess.Popen(
        [*shlex.split(SERVER_CMD), *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process: subprocess.Popen, status: int = 0, timeout: float = PATIENCE) -> str:
    try:
        output, _ = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def serving(target, scratch: Path, *flags: str, env=None) -> Server:
    """`despina serve TARGET`, not yet ready. The repository that `Server` adds is empty."""
    (scratch / "empty").mkdir(exist_ok=True)
    return Server(
        scratch / "empty", *flags, command=f"{SERVER_CMD} serve {shlex.quote(str(target))}", env=env
    )


def run_printed_curl(server: Server) -> str:
    line = until(lambda: re.search(r"^ +(.*curl .*)\n", server.log(), re.MULTILINE), what="the curl line")[1]
    return subprocess.run(
        line, shell=True, capture_output=True, text=True, check=True, timeout=PATIENCE
    ).stdout
