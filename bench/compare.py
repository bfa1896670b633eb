"""Measures SERVER_CMD beside REFERENCE_CMD on the same models, in alternating rounds.

Each workload's answer is checked before it is timed, and the load tool's count is checked against the
server's own statistics. CPU time covers the server's whole process tree, and "thread" is the part that
SERVER_CMD's serving thread spends. Ratios above 1 favour SERVER_CMD.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator

import numpy as np

from chart import ratio_chart
from report import Row, Settings, at_least, at_most
from workloads import (
    WORKLOADS,
    both_servers,
    check_answer,
    measure,
    pss_mib,
    scratch_folder,
    successes,
    thread_seconds,
)


def run(settings: Settings) -> Iterator[Row]:
    """Also prints a row for each workload."""
    ratios = {}
    with scratch_folder() as scratch, both_servers(scratch) as servers:
        print(
            f"{'workload':14}{'req/s':>9}{'ref':>9}{'ratio':>7}{'CPU us':>9}{'ref':>9}{'ratio':>7}{'thread':>8}"
        )
        for name in settings.workloads or WORKLOADS:
            work = WORKLOADS[name]
            for server in servers:
                check_answer(server, work)
                measure(server, work, settings.seconds, scratch)  # Warm-up.
            before = thread_seconds(servers[0]), successes(servers[0], work.model)
            runs = [
                [measure(s, work, settings.seconds, scratch) for s in servers] for _ in range(settings.rounds)
            ]
            (rate, cpu), (ref_rate, ref_cpu) = np.median(runs, axis=0)
            seconds, served = np.subtract(
                (thread_seconds(servers[0]), successes(servers[0], work.model)), before
            )
            ratios[name] = rate / ref_rate
            print(
                f"{name:14}{rate:9.0f}{ref_rate:9.0f}{ratios[name]:7.2f}"
                f"{cpu:9.0f}{ref_cpu:9.0f}{ref_cpu / cpu:7.2f}{seconds / served * 1e6:8.0f}",
                flush=True,
            )
        ours, theirs = map(pss_mib, servers)
    if settings.chart:
        settings.chart.write_text(ratio_chart(ratios))
    worst = min(ratios, key=ratios.__getitem__)
    yield at_least(
        "throughput over Triton's, geometric mean", statistics.geometric_mean(ratios.values()), 2.6
    )
    yield at_least("the worst workload", ratios[worst], 1.1, worst)
    yield at_most("memory afterwards over Triton's", ours / theirs, 2, f"{ours:.0f} and {theirs:.0f} MiB")
