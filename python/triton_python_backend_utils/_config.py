"""A model's configuration, as the dictionary that `json.loads(args["model_config"])` gives."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

_REQUIRED = ("name", "data_type", "dims")


def get_input_config_by_name(model_config: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    return _find(model_config, "input", name)


def get_output_config_by_name(model_config: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    return _find(model_config, "output", name)


def using_decoupled_model_transaction_policy(model_config: Mapping[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def _find(config: Mapping[str, Any], side: str, name: str) -> dict[str, Any] | None:
    return next((port for port in config.get(side, ()) if port["name"] == name), None)


class ModelConfig:
    """What `auto_complete_config` fills in. Whatever contradicts config.pbtxt raises ValueError."""

    # From --backend-config, for Despina's own backends.
    _default_max_batch_size = 0

    def __init__(self, model_config: str) -> None:
        self._model_config: dict[str, Any] = json.loads(model_config)
        self._model = f"model '{self._model_config.get('name', '')}'"
        self._function = f"auto-complete-config function for {self._model}"

    def as_dict(self) -> dict[str, Any]:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        configured = self._model_config.get("max_batch_size", 0)
        if configured > max_batch_size:
            raise ValueError(
                f"configuration specified max_batch_size {configured}, "
                f"but in {self._function} specified max_batch_size {max_batch_size}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise ValueError(
                    f"Configuration specified scheduling_choice as '{scheduler}', "
                    f"but {self._function} tries to set scheduling_choice as 'dynamic_batching'"
                )
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, bool]) -> None:
        if set(transaction_policy_dict) - {"decoupled"}:
            raise ValueError(
                f"model transaction property in {self._function} contains property other than 'decoupled'."
            )
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise ValueError(
                    f"trying to change decoupled property in auto-complete-config for {self._model}, "
                    f"which is already set to '{policy[key]}'."
                )

    def add_input(self, input: Mapping[str, Any]) -> None:
        """It has `name`, `data_type` and `dims`, and may have `optional`."""
        self._add("input", input, (*_REQUIRED, "optional"))

    def add_output(self, output: Mapping[str, Any]) -> None:
        """It has `name`, `data_type` and `dims`."""
        self._add("output", output, _REQUIRED)

    def _add(self, side: str, given: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
        subject = f"{side} '{given['name']}'" if "name" in given else side
        if not set(given) <= set(allowed):
            names = f"{', '.join(map(repr, allowed[:-1]))} and {allowed[-1]!r}"
            raise ValueError(f"{subject} in {self._function} contains property other than {names}.")
        for key in _REQUIRED:
            if key not in given:
                raise ValueError(f"{subject} in {self._function} is missing '{key}' property.")

        port = {**given, "dims": list(given["dims"])}
        configured = _find(self._model_config, side, port["name"])
        if configured is None:
            self._model_config.setdefault(side, []).append(port)
        else:
            self._check_agreement(subject, configured, port)
            configured.update(port)

    def _check_agreement(self, subject: str, configured: dict[str, Any], port: dict[str, Any]) -> None:
        if configured.get("data_type", "TYPE_INVALID") not in ("TYPE_INVALID", port["data_type"]):
            raise ValueError(
                f"unable to load {self._model}, configuration expects datatype {configured['data_type']} "
                f"for {subject}, model provides {port['data_type']}"
            )
        for key in ("dims", "optional"):
            if key in port and configured.get(key, []) not in ([], port[key]):
                raise ValueError(
                    f"{self._model}, tensor '{port['name']}': the model expects {key} {port[key]} "
                    f"but the model configuration specifies {key} {configured[key]}"
                )
