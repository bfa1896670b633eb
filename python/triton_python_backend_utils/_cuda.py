"""The little that the worker needs of NVIDIA's driver. It is used only once the model has used a GPU itself."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

from ._errors import TritonModelException

_LIBRARY = "libcuda.so.1"
# After one of these, CUDA fails every call until the process ends. `cuda.ts` has the same list.
_FATAL_ERRORS = frozenset({214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})


class CudaError(TritonModelException):
    def __init__(self, code: int) -> None:
        name, text = ctypes.c_char_p(b"CUDA error"), ctypes.c_char_p(b"unknown error")
        _driver().cuGetErrorName(code, ctypes.byref(name))
        _driver().cuGetErrorString(code, ctypes.byref(text))
        super().__init__(f"{(text.value or b'').decode()} ({(name.value or b'').decode()}, {code})")
        self.code = code


@contextlib.contextmanager
def on_device(device_id: int) -> Iterator[None]:
    """Makes current the GPU's primary context, which PyTorch, CuPy and the like share."""
    device, context = _device(device_id), ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    try:
        _call("cuCtxPushCurrent_v2", context)
        try:
            yield
        finally:
            _driver().cuCtxPopCurrent_v2(ctypes.byref(context))
    finally:
        _driver().cuDevicePrimaryCtxRelease_v2(device)


def synchronize() -> None:
    _call("cuCtxSynchronize")


def copy_to_host(target: int, source: int, size: int) -> None:
    """After all that the legacy default stream waits for."""
    _call("cuMemcpyDtoH_v2", ctypes.c_void_p(target), ctypes.c_uint64(source), ctypes.c_size_t(size))


def fatal_error() -> CudaError | None:
    """The error that has broken one of this process's contexts, if one has. It loads and starts nothing."""
    try:
        ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return None
    count = ctypes.c_int()
    _driver().cuDeviceGetCount(ctypes.byref(count))
    for device_id in range(count.value):
        try:
            flags, is_active = ctypes.c_uint(), ctypes.c_int()
            _call(
                "cuDevicePrimaryCtxGetState", _device(device_id), ctypes.byref(flags), ctypes.byref(is_active)
            )
            if is_active.value:
                with on_device(device_id):
                    _call("cuStreamQuery", None)
        except CudaError as error:
            if error.code in _FATAL_ERRORS:
                return error
    return None


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL(_LIBRARY)


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_driver(), name)(*arguments):
        raise CudaError(code)


def _device(device_id: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _call("cuDeviceGet", ctypes.byref(device), device_id)
    return device
