"""
Every message of the worker protocol. src/worker/messages.ts is the twin of this file, and says what they mean.
Only the type checker imports it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypedDict, Union


class Load(TypedDict):
    op: Literal["load"]
    name: str
    file: str
    module: str
    folders: list[str]
    directory: str
    keptSources: str | None


class Complete(TypedDict):
    op: Literal["complete"]
    config: str
    defaultMaxBatchSize: int


class Settings(TypedDict):
    args: dict[str, str]
    decoupled: bool


class Initialize(TypedDict):
    op: Literal["initialize"]
    settings: Settings


class Finalize(TypedDict):
    op: Literal["finalize"]


class Cancel(TypedDict):
    op: Literal["cancel"]
    id: int


class Pause(TypedDict):
    op: Literal["pause"]
    id: int
    paused: bool


class Contended(TypedDict):
    op: Literal["contended"]
    contended: bool


class Query(TypedDict):
    op: Literal["trim", "ready", "stack"]


class Reschedule(TypedDict):
    op: Literal["reschedule", "forget"]
    id: int


class Ping(TypedDict):
    op: Literal["ping"]


class Log(TypedDict):
    op: Literal["log"]
    level: str
    message: str


class OpenFamily(TypedDict):
    op: Literal["openFamily"]
    handle: int
    name: str
    description: str
    kind: str


class OpenMetric(TypedDict):
    op: Literal["openMetric"]
    handle: int
    family: int
    labels: Mapping[str, str]
    buckets: list[str] | None


class UseHandle(TypedDict):
    op: Literal["closeFamily", "value"]
    handle: int


class UpdateMetric(TypedDict):
    op: Literal["increment", "set", "observe"]
    handle: int
    value: str


class IsModelReady(TypedDict):
    op: Literal["isModelReady"]
    name: str
    version: int


class LoadModel(TypedDict):
    op: Literal["loadModel"]
    name: str
    config: str
    files: dict[str, str]


class UnloadModel(TypedDict):
    op: Literal["unloadModel"]
    name: str
    dependents: bool


WorkMessage = Union[Load, Complete, Initialize, Finalize]
ControlMessage = Union[Cancel, Pause, Contended, Ping, Query]
ServiceMessage = Union[
    Ping, Log, OpenFamily, OpenMetric, UseHandle, UpdateMetric, IsModelReady, LoadModel, UnloadModel
]
WorkerMessage = Union[Cancel, Pause, Reschedule, ServiceMessage]
