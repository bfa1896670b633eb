"""Triton's datatypes in NumPy's terms, and the bytes of a string tensor."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import TritonModelException

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]
    DType = np.dtype[Any]

# In the order of their numbers, which start at 1. NumPy has no BF16, so an array holds its bits.
DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "BYTES": np.dtype(np.object_),
    "BF16": np.dtype(np.uint16),
}
NUMBERS = {datatype: number for number, datatype in enumerate(DTYPES, 1)}
NUMERIC_DATATYPES = {dtype: name for name, dtype in DTYPES.items() if name not in ("BYTES", "BF16")}

_NUMPY_TYPES: dict[int, type] = {NUMBERS[name]: DTYPES[name].type for name in DTYPES if name != "BF16"}
_LENGTH = struct.Struct("<I")

TRITON_STRING_TO_NUMPY: dict[str, type] = {
    **{f"TYPE_{name}": dtype.type for dtype, name in NUMERIC_DATATYPES.items()},
    "TYPE_BOOL": bool,
    "TYPE_STRING": np.object_,
}


def triton_string_to_numpy(triton_type_string: str) -> type:
    """The NumPy type for a `data_type` of the configuration, such as "TYPE_FP32"."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    return _NUMPY_TYPES.get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    if data_type == np.bytes_:
        return NUMBERS["BYTES"]
    return next((number for number, known in _NUMPY_TYPES.items() if data_type == known), None)


def pack_strings(array: Array) -> bytes:
    """Each element follows its length. What is not bytes is written as its str(), in UTF-8."""
    parts = []
    for element in array.ravel().tolist():
        string = element if isinstance(element, bytes) else str(element).encode()
        parts.append(_LENGTH.pack(len(string)))
        parts.append(string)
    return b"".join(parts)


def serialize_byte_tensor(input_tensor: Array) -> bytes | tuple[()] | None:
    """As in Triton, an empty array gives () and an array of numbers gives None."""
    if input_tensor.size == 0:
        return ()
    return pack_strings(input_tensor) if input_tensor.dtype.kind in "OS" else None


def deserialize_bytes_tensor(encoded_tensor: bytes | bytearray | memoryview | Array) -> Array:
    """A flat array of bytes objects."""
    packed = bytes(encoded_tensor)
    strings = []
    at, end = 0, len(packed)
    while at + 4 <= end:
        start = at + 4
        at = start + _LENGTH.unpack_from(packed, at)[0]
        strings.append(packed[start:at])
    if at != end:
        raise TritonModelException("Invalid bytes tensor data: the last string is cut short")
    return np.array(strings, np.object_)
