"""A batch as PyTorch's values: tensors on the model's device, and lists of strings."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from backend_batch import Batcher, misfit
from backend_signature import data_type_of, model_dims

from triton_python_backend_utils import Tensor, TritonModelException, triton_to_numpy_type


def data_type_of_tensor(tensor: Any) -> str:
    return data_type_of(str(tensor.dtype).removeprefix("torch."))


class TorchBatcher(Batcher):
    def __init__(self, config: dict[str, Any], device: torch.device, may_rerun: bool) -> None:
        super().__init__(config, may_rerun)
        self._device = device
        states = config.get("sequence_batching", {}).get("state", ())
        # A list of strings has no shape, so the configuration gives the dimensions after the first.
        self._string_dims = {port["name"]: model_dims(port) for port in config["output"]}
        self._string_dims |= {state["output_name"]: state["dims"] for state in states}

    def _joined(self, tensors: list[Tensor], ragged: bool) -> Any:
        kind = triton_to_numpy_type(tensors[0].triton_dtype())
        if kind is np.object_:
            # A client's bytes need not be text, and must not fail the others in its batch.
            return [item.decode(errors="replace") for tensor in tensors for item in tensor.as_numpy().flat]
        if kind:
            return super()._joined(tensors, ragged)
        parts = [torch.from_dlpack(each) for each in tensors]
        return torch.cat([part.reshape(-1) for part in parts] if ragged else parts).to(self._device)

    def _from_numpy(self, array: Any) -> Any:
        return torch.from_numpy(array).to(self._device)

    def _array(self, name: str, value: Any, rows: int) -> Any:
        """On the CPU: NumPy's, but for BF16, which NumPy lacks."""
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            self._check_type(name, "TYPE_STRING")
            return self._shaped_strings(name, np.array(value, object), rows)
        if not isinstance(value, torch.Tensor):
            raise TritonModelException(
                f"output '{name}' must be of type Tensor or List[str], not {type(value).__name__}."
            )
        self._check_type(name, data_type_of_tensor(value))
        tensor = torch.atleast_1d(value.detach().cpu().contiguous())
        return tensor if tensor.dtype == torch.bfloat16 else tensor.numpy()

    def _shaped_strings(self, name: str, strings: Any, rows: int) -> Any:
        shape = [*([rows] if self._batches else []), *self._string_dims[name]]
        try:
            return strings if name in self._scattered else strings.reshape(shape)
        except ValueError:
            raise misfit(name, strings, f"the configuration makes it {shape}") from None
