"""The memory (PSS) of an idle server, and what a large request leaves of its own."""

from __future__ import annotations

import time
from collections.abc import Iterator

from kit.repository import write_model
from kit.server import Server
from kit.wire import Wire
from report import Row, Settings, at_most
from workloads import ADD_ONE, PYTHON, Workload, http_bytes, pss_mib, scratch_folder

LARGE = {
    "binary": Workload("binary", "plain", 12_500_000, 1),
    "JSON": Workload("json", "plain", 2_420_000, 1),
}
PATIENCE_SECS = 30
BACK_WITHIN_MIB = 10  # Code that ran for the first time stays mapped and compiled.


def run(_: Settings) -> Iterator[Row]:
    with scratch_folder() as scratch:
        with Server(scratch / "models").wait() as server:
            yield at_most("idle with no model, MiB", pss_mib(server), 80)
        write_model(scratch / "models", "plain", PYTHON, ADD_ONE)
        for name, work in LARGE.items():
            with Server(scratch / "models").wait() as server, Wire(server) as wire:
                before = pss_mib(server)
                wire.send(http_bytes(work))
                assert wire.response()[0] == 200
                start, peak = time.monotonic(), pss_mib(server) - before
                while (left := pss_mib(server) - before) > BACK_WITHIN_MIB:
                    if time.monotonic() - start > PATIENCE_SECS:
                        break
                    time.sleep(0.5)
                waited, detail = (
                    time.monotonic() - start,
                    f"from {peak:.0f} to {left:.0f} MiB above the start",
                )
                yield at_most(
                    f"seconds until a 50 MB {name} request's memory is back", waited, PATIENCE_SECS, detail
                )
