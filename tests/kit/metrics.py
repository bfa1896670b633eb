"""Reads a server's Prometheus page."""

import contextlib
import re

import requests

from kit.waiting import SOON, until


def metrics_page(server) -> str:
    def scrape():
        with contextlib.suppress(requests.ConnectionError):  # Triton opens this port after it is ready.
            return requests.get(server.metrics_url, timeout=SOON)

    return until(scrape, SOON, "the metrics page").text


def metric(server, name, /, **labels) -> list[float]:
    """The values of the samples whose name matches the pattern `name` and that have these labels."""
    return [
        float(value)
        for found, value in re.findall(rf"^{name}(\{{.*\}})? (\S+)$", metrics_page(server), re.MULTILINE)
        if labels.items() <= dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', found)).items()
    ]
