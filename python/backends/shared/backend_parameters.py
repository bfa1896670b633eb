"""Reads the `parameters` of a model's configuration."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from triton_python_backend_utils import TritonModelException

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
# A slip of the finger must not use up the machine's threads.
_MAX_THREADS = 1024


class Parameters:
    def __init__(self, config: dict[str, Any]) -> None:
        self.model: str = config["name"]
        self.texts: dict[str, str] = {
            key: value["string_value"] for key, value in config.get("parameters", {}).items()
        }
        self.instances: int = sum(
            group["count"] * max(1, len(group.get("gpus", ()))) for group in config.get("instance_group", ())
        )

    def boolean(self, key: str, otherwise: bool) -> bool:
        if key not in self.texts:
            return otherwise
        value = _BOOLEANS.get(self.texts[key].strip().lower())
        if value is None:
            raise self.bad_value(key, '"true" or "false"')
        return value

    def choice(self, key: str, choices: Mapping[str, str]) -> str | None:
        """What `choices` has for the parameter, whatever its case. Its keys are in capitals."""
        text = self.texts.get(key, "").strip().upper()
        if text and text not in choices:
            raise self.bad_value(key, f"one of {', '.join(choices)}")
        return choices.get(text)

    def threads(self, *synonyms: str) -> int:
        """0 leaves the choice to the backend."""
        for key in synonyms:
            if key in self.texts:
                with contextlib.suppress(ValueError):
                    if (count := int(self.texts[key])) <= _MAX_THREADS:
                        return max(count, 0)
                raise self.bad_value(key, f"a whole number up to {_MAX_THREADS}")
        return 0

    def share_of(self, threads: int) -> int:
        """One instance's part of these, or with 0 of the cores. A lone instance keeps the 0."""
        if self.instances <= 1:
            return threads
        return max(1, (threads or len(os.sched_getaffinity(0))) // self.instances)

    def bad_value(self, key: str, expected: str) -> TritonModelException:
        return TritonModelException(
            f"parameter '{key}' of model '{self.model}' is '{self.texts[key]}', but must be {expected}"
        )
