"""
DLPack. NumPy makes and frees the capsules, but knows no BF16, and in old versions no bool. So every
array crosses as unsigned integers, and the true type is read from or written into the capsule here.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _cuda
from ._datatypes import DTYPES
from ._errors import TritonModelException

if TYPE_CHECKING:
    from ._datatypes import Array

_HOST_DEVICES = (1, 3)  # Plain and pinned memory.
_CUDA_DEVICES = (2, 13)  # Plain and managed memory.
_LEGACY_STREAM = 1
_INT, _UINT, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6
_CODES_BY_KIND = {"i": _INT, "u": _UINT, "f": _FLOAT, "b": _BOOL}
_CODES = {name: _CODES_BY_KIND[dtype.kind] for name, dtype in DTYPES.items() if name != "BYTES"}
_CODES["BF16"] = _BFLOAT
_DATATYPES = {(code, 8 * DTYPES[name].itemsize): name for name, code in _CODES.items()}
_CAPSULE_NAME = b"dltensor"

_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """A DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Producer:
    """NumPy takes a capsule only from an object."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self._capsule


class _Writable:
    """NumPy marks what it imports as read-only, though whoever gives an unversioned capsule allows writes."""

    def __init__(self, array: Array) -> None:
        self._owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def export_array(datatype: str, array: Array) -> Any:
    if datatype == "BYTES":
        raise TritonModelException("DLPack does not have support for string tensors.")
    writable = array if array.flags.writeable else array.copy()
    capsule = writable.view(f"u{array.itemsize}").__dlpack__()
    _header(capsule).code = _CODES[datatype]
    return capsule


def import_array(source: Any) -> tuple[str, Array]:
    if isinstance(source, np.ndarray) and not source.flags.writeable:
        source = source.copy()
    if hasattr(source, "__dlpack__") and not hasattr(source, "__dlpack_device__"):
        source = source.__dlpack__()
    device_type, device_id = _device_of(source)
    if device_type in _CUDA_DEVICES:
        with _cuda.on_device(device_id):
            return _copy_from_gpu(source)
    if device_type not in _HOST_DEVICES:
        raise TritonModelException(
            f"The tensor is on a device that is neither the CPU nor a CUDA GPU (DLPack device type "
            f"{int(device_type)}). Copy it first, as with tensor.cpu() in PyTorch."
        )
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    header = _header(capsule)
    datatype = _datatype_of(header)
    header.code = _UINT
    producer: Any = _Producer(capsule)
    array = np.from_dlpack(producer)
    if not array.flags.c_contiguous:
        raise _not_contiguous()
    return datatype, np.asarray(_Writable(array)).view(DTYPES[datatype])


def _copy_from_gpu(source: Any) -> tuple[str, Array]:
    """The capsule is left unused, so its own destructor lets go of the GPU's memory."""
    if hasattr(source, "__dlpack__"):
        capsule = source.__dlpack__(stream=_LEGACY_STREAM)
    else:
        capsule = source
        _cuda.synchronize()  # A bare capsule does not say which stream may still be writing to it.
    header = _header(capsule)
    datatype = _datatype_of(header)
    array = np.empty([header.shape[axis] for axis in range(header.rank)], DTYPES[datatype])
    if array.size == 0:
        return datatype, array
    for axis, (length, stride) in enumerate(zip(array.shape, array.strides)):
        if header.strides and length > 1 and header.strides[axis] * array.itemsize != stride:
            raise _not_contiguous()
    _cuda.copy_to_host(array.ctypes.data, header.data + header.byte_offset, array.nbytes)
    return datatype, array


def _device_of(source: Any) -> tuple[int, int]:
    if hasattr(source, "__dlpack_device__"):
        device_type, device_id = source.__dlpack_device__()
        return device_type, device_id
    header = _header(source)
    return header.device_type, header.device_id


def _header(capsule: object) -> _Header:
    if not _is_capsule(capsule, _CAPSULE_NAME):
        raise TritonModelException(
            "Provided tensor is not supported. Tensor must be a DLPack capsule that has not been used, "
            "or have `__dlpack__` and `__dlpack_device__` attributes"
        )
    return _Header.from_address(_capsule_address(capsule, _CAPSULE_NAME))


def _datatype_of(header: _Header) -> str:
    datatype = _DATATYPES.get((header.code, header.bits))
    if datatype is None or header.lanes != 1:
        raise TritonModelException(
            f'DType code "{header.code}" with {header.bits} bits is not supported. '
            "Convert the tensor to a datatype that config.pbtxt can name."
        )
    return datatype


def _not_contiguous() -> TritonModelException:
    return TritonModelException(
        "DLPack tensor is not contiguous. Only contiguous DLPack tensors that are stored in C-Order are supported."
    )
