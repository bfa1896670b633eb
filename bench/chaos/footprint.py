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
# Growth allowed over the server at rest. A client that does not read asks for 8 budgets, in one worker.
ALLOWED_GROWTH = {
    # Requests and answers, garbage that is not yet collected, and a heap that warms up.
    "server process": BUDGET + 256 * MIB,
    # Answers, those of the batches under way, and free slots of other sizes.
    "largest memory file": BUDGET + 384 * MIB,
    # Each worker's file keeps its free slots for up to 10 s, so their peaks add up.
    "server with all memory files": BUDGET + 1152 * MIB,
    "largest worker": 256 * MIB,
}


def memory(server: Server) -> dict[str, int]:
    """The bytes of each of those. A process counts with its private pages."""
    pid = server.process.pid
    own, files, workers = _private(pid), _memory_files(pid), []
    with contextlib.suppress(psutil.Error):
        workers = [_private(child.pid) for child in psutil.Process(pid).children()]
    return {
        "server process": own,
        "largest memory file": max(files, default=0),
        "server with all memory files": own + sum(files),
        "largest worker": max(workers, default=0),
    }


def resources(server: Server, temporary: Path) -> collections.Counter[str]:
    """How many there are of each thing that could be left behind."""
    pid = server.process.pid
    found: collections.Counter[str] = collections.Counter()
    for _, target in _descriptors(pid):
        if target.startswith(("socket:", "pipe:", "/memfd:")):
            found[f"{target.split(':')[0].strip('/')} descriptors"] += 1
        elif target.startswith("/") and not target.startswith("/dev/"):
            found["file descriptors"] += 1
    found["MiB in memory files"] = sum(size // MIB for size in _memory_files(pid))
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


def _memory_files(pid: int) -> list[int]:
    sizes = []
    for fd, target in _descriptors(pid):
        if target.startswith("/memfd:"):
            with contextlib.suppress(OSError):
                sizes.append(fd.stat().st_blocks * 512)
    return sizes


def _private(pid: int) -> int:
    with contextlib.suppress(OSError):
        sizes = re.findall(r"^(?:RssAnon|VmSwap):\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)
        return 1024 * sum(map(int, sizes))
    return 0
