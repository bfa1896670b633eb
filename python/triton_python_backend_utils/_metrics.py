"""Custom metrics. An update does not wait for the server, so its misuse is found here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from enum import Enum

from . import _server_api
from ._arguments import instance, listed, real, text
from ._errors import TritonModelException


class MetricKind(Enum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"


_OPERATIONS = {
    MetricKind.COUNTER: ("increment", "value"),
    MetricKind.GAUGE: ("increment", "set", "value"),
    MetricKind.HISTOGRAM: ("observe",),
}
_handles = itertools.count(1)


class _Registration:
    """What a metric knows of its family. It does not keep the family alive."""

    def __init__(self, name: str, kind: MetricKind) -> None:
        self.handle = next(_handles)
        self.subject = f"{kind.value} '{name}'"
        self.operations = _OPERATIONS[kind]
        self.kind = kind
        self.open = True


class Metric:
    """One set of labels in a family. Instances and models that use the same labels share its value."""

    def __init__(self, family: _Registration, handle: int) -> None:
        self._family = family
        self._handle = handle

    def increment(self, value: float) -> None:
        amount = self._checked("increment", value)
        if self._family.kind is MetricKind.COUNTER and not amount >= 0:
            raise self._refusal("increment", f"cannot grow by {amount}. Use a gauge for a value that falls")
        _server_api.current.update_metric(self._handle, "increment", amount)

    def set(self, value: float) -> None:
        _server_api.current.update_metric(self._handle, "set", self._checked("set", value))

    def observe(self, value: float) -> None:
        sample = self._checked("observe", value)
        if math.isnan(sample):
            raise self._refusal("observe", "has no bucket for NaN")
        _server_api.current.update_metric(self._handle, "observe", sample)

    def value(self) -> float:
        self._allow("value")
        return _server_api.current.metric_value(self._handle)

    def _checked(self, operation: str, value: object) -> float:
        self._allow(operation)
        return real("value", value)

    def _allow(self, operation: str) -> None:
        family = self._family
        if not family.open:
            raise TritonModelException(
                "Invalid metric operation as the corresponding 'MetricFamily' has been deleted. "
                "Keep the family for as long as you use its metrics."
            )
        if operation not in family.operations:
            raise self._refusal(operation, f"has only {', '.join(f'{name}()' for name in family.operations)}")

    def _refusal(self, operation: str, reason: str) -> TritonModelException:
        verb = "get" if operation == "value" else operation
        return TritonModelException(f"Failed to {verb} metric value: {self._family.subject} {reason}.")


class MetricFamily:
    """A name on the metrics page. Its metrics are shown until it is deleted, or the instance ends."""

    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    _registration: _Registration | None = None

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        name = text("name", name)
        registration = _Registration(name, instance("kind", kind, MetricKind))
        _server_api.current.open_family(
            registration.handle, name, text("description", description), kind.value
        )
        self._registration = registration
        # The server keeps a metric until its family goes, so asking again must not open another.
        self._metrics: dict[object, Metric] = {}

    def __del__(self) -> None:
        if self._registration is not None:
            self._registration.open = False
            _server_api.current.close_family(self._registration.handle)

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None
    ) -> Metric:
        """A histogram needs `buckets`: their upper edges, in ascending order."""
        assert self._registration is not None
        if labels is not None and not isinstance(labels, Mapping):
            raise TritonModelException("Failed to create metric. Labels must be a dictionary.")
        named = {_label(name): _label(value) for name, value in (labels or {}).items()}
        edges = None if buckets is None else tuple(real("a bucket", b) for b in listed("buckets", buckets))
        key = (frozenset(named.items()), edges)
        metric = self._metrics.get(key)
        if metric is None:
            handle = next(_handles)
            _server_api.current.open_metric(handle, self._registration.handle, named, edges)
            metric = self._metrics[key] = Metric(self._registration, handle)
        return metric


def _label(given: object) -> str:
    if not isinstance(given, (str, bytes)):
        raise TritonModelException(f"Failed to create metric. A label must be a str, and {given!r} is not.")
    return text("a label", given)
