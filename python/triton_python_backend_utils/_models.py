"""A model's own place, and its control over the others."""

from __future__ import annotations

from collections.abc import Mapping

from . import _server_api
from ._arguments import instance, text
from ._errors import TritonModelException


def get_model_dir() -> str:
    """The folder of the model's version."""
    return _server_api.current.model_dir()


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    """With no version, whether any is ready."""
    version = text("model_version", model_version) or "-1"
    if not version.removeprefix("-").isdecimal():
        raise TritonModelException(f"model_version must be a number, such as '1', not '{version}'")
    return _server_api.current.is_model_ready(text("model_name", model_name), int(version))


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    """Returns once it has loaded. `config` is JSON; `files` go by names such as "file:1/model.py"."""
    contents = {
        text("a file's name", path).removeprefix("file:"): _content(content)
        for path, content in instance("files", {} if files is None else files, Mapping).items()
    }
    _server_api.current.load_model(text("model_name", model_name), text("config", config), contents)


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    _server_api.current.unload_model(text("model_name", model_name), bool(unload_dependents))


def _content(given: bytes | str) -> bytes:
    return given.encode() if isinstance(given, str) else bytes(memoryview(given))
