"""The memory of ONNX models beside Triton's compiled backend, at rest after a few requests to each."""

from __future__ import annotations

import time
from collections.abc import Iterator

from kit.repository import instances
from kit.server import SERVER_CMD, Server
from native import answer, native_command
from networks import add_model
from report import Row, Settings, at_most
from workloads import pss_mib, scratch_folder

# The number of models, their kind and configuration, and the target.
FLEETS = {"50 small models": (50, "tabular", "", 3), "MiniLM, 4 instances": (1, "text", instances(4), 0.6)}
REQUESTS = 8
REST_SECS = 12


def run(_: Settings) -> Iterator[Row]:
    if not (native := native_command()):
        return
    for title, (count, kind, config, target) in FLEETS.items():
        names, sizes = [f"m{number}" for number in range(count)], []
        with scratch_folder() as scratch:
            for name in names:
                add_model(scratch / "models", name, kind, config)
            for command in SERVER_CMD, native:
                with Server(scratch / "models", command=command).wait(timeout=300) as server:
                    for name in names * REQUESTS:
                        answer(server, name, kind)
                    time.sleep(REST_SECS)
                    sizes.append(pss_mib(server))
        ours, theirs = sizes
        yield at_most(
            f"memory over the compiled backend's: {title}",
            ours / theirs,
            target,
            f"{ours:.0f} and {theirs:.0f} MiB",
        )
