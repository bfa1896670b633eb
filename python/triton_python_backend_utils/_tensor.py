from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arguments import instance, listed, text, wrong_type
from ._datatypes import NUMBERS, NUMERIC_DATATYPES, pack_strings
from ._errors import TritonModelException

if TYPE_CHECKING:
    from ._datatypes import Array

_DLPACK_CPU = (1, 0)


class Tensor:
    """A named array. It shares the memory of a contiguous array of numbers, and copies any other."""

    __slots__ = ("_array", "_datatype", "_name", "_packed")

    _name: str
    _datatype: str
    _array: Array
    _packed: bytes | None  # The strings of a BYTES tensor, as they travel.

    def __init__(self, name: str, array: Array) -> None:
        if type(array) is not np.ndarray:
            if not isinstance(array, np.ndarray):
                raise wrong_type("the data of a Tensor", "a NumPy array", array)
            array = np.asarray(array)
        self._name = name if type(name) is str and name else _checked_name(name)
        self._packed = None
        datatype = NUMERIC_DATATYPES.get(array.dtype)
        if datatype is not None:
            self._array = array if array.flags.c_contiguous else array.copy()
        elif array.dtype.kind in "OST":  # T is NumPy 2's StringDType.
            datatype, self._array, self._packed = "BYTES", array, pack_strings(array)
        else:
            datatype = _swapped_datatype(self._name, array)
            self._array = array.astype(array.dtype.newbyteorder(), order="C")
        self._datatype = datatype

    @staticmethod
    def from_dlpack(name: str, source: Any) -> Tensor:
        """Shares the memory of a DLPack capsule, or of anything with `__dlpack__`. A GPU's is copied."""
        from ._dlpack import import_array

        return tensor_of(_checked_name(name), *import_array(source), None)

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return NUMBERS[self._datatype]

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> Array:
        if self._datatype == "BF16":
            raise TritonModelException(
                "Tensor dtype is BF16 and cannot be converted to NumPy. Use to_dlpack() and from_dlpack() instead."
            )
        return self._array

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(
        self,
        stream: object = None,
        *,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The capsule is of the unversioned kind, which every consumer takes."""
        from ._dlpack import export_array

        if dl_device is not None and tuple(dl_device) != _DLPACK_CPU:
            raise BufferError(f"tensor '{self._name}' is on the CPU. Take it there, then move it.")
        return export_array(self._datatype, self._array.copy() if copy else self._array)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __repr__(self) -> str:
        return f"<Tensor {self._name!r} {self._datatype} {self.shape()}>"


def tensor_of(name: str, datatype: str, array: Array, packed: bytes | None) -> Tensor:
    """Skips the checks, for parts that are known to be right."""
    tensor = object.__new__(Tensor)
    tensor._name = name
    tensor._datatype = datatype
    tensor._array = array
    tensor._packed = packed
    return tensor


def checked_tensors(what: str, given: Iterable[Tensor]) -> list[Tensor]:
    tensors = given.copy() if type(given) is list else listed(f"{what}s", given)
    for tensor in tensors:
        if type(tensor) is not Tensor:
            if tensor is None:
                raise TritonModelException(f"{what} should not be empty.")
            instance(what, tensor, Tensor)
    return tensors


def _checked_name(given: object) -> str:
    name = text("the name of a Tensor", given)
    if not name:
        raise TritonModelException("Tensor name cannot be an empty string.")
    return name


def _swapped_datatype(name: str, array: Array) -> str:
    datatype = NUMERIC_DATATYPES.get(array.dtype.newbyteorder())
    if datatype is None:
        remedy = "astype(object)" if array.dtype.kind == "U" else "astype()"
        raise TritonModelException(
            f"NumPy dtype is not supported. Tensor '{name}' is {array.dtype}: convert it with {remedy}."
        )
    return datatype
