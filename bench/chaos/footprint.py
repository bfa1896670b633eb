"""What the server holds, as /proc shows it: memory while it works, and all that it must give back afterwards."""

from __future__ import annotations

import collections
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from kit.server import Server

MIB = 1 << 20
BUDGET = 128 * MIB
# Growth allowed over the server at rest. Beside the budget, the server has garbage that is not yet collected,
# a heap that warms up, the batches that are running, and slots of shared memory that are free but not yet trimmed.
ALLOWED_GROWTH = {"server": BUDGET + 320 * MIB, "largest worker": 192 * MIB}


def memory(server: Server) -> dict[str, int]:
    """Private bytes. The server's include the memory files that it shares with its workers."""
    pid = server.process.pid
    workers = []
    with contextlib.suppress(psutil.Error):
        workers = [_private(child.pid) for child in psutil.Process(pid).children()]
    return {"server": _private(pid) + shared_memory(server), "largest worker": max(workers, default=0)}


def shared_memory(server: Server) -> int:
    descriptors = _descriptors(server.process.pid)
    return sum(_allocated(fd) for fd, target in descriptors if target.startswith("/memfd:"))


def resources(server: Server, temporary: Path) -> collections.Counter[str]:
    """How many there are of each thing that could be left behind."""
    pid = server.process.pid
    found: collections.Counter[str] = collections.Counter()
    for _, target in _descriptors(pid):
        if target.startswith(("socket:", "pipe:", "/memfd:")):
            found[f"{target.split(':')[0].strip('/')} descriptors"] += 1
        elif target.startswith("/") and not target.startswith("/dev/"):
            found["file descriptors"] += 1
    maps = Path(f"/proc/{pid}/maps").read_text()
    found["mapped memory files"] = len(set(re.findall(r"(\d+) +/memfd:", maps)))
    # A child that was never reaped has no environment, so only its parent knows it.
    found["processes"] = len({*server.processes(), *psutil.Process(pid).children(recursive=True)})
    found["temporary files"] = sum(len(files) for *_, files in os.walk(temporary))
    return found


def _descriptors(pid: int) -> Iterator[tuple[Path, str]]:
    with contextlib.suppress(OSError):
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                yield fd, os.readlink(fd)


def _allocated(fd: Path) -> int:
    with contextlib.suppress(OSError):
        return fd.stat().st_blocks * 512
    return 0


def _private(pid: int) -> int:
    with contextlib.suppress(OSError):
        sizes = re.findall(r"^(?:RssAnon|VmSwap):\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)
        return 1024 * sum(map(int, sizes))
    return 0
