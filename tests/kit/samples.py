"""Awkward tensors, and tensors as bytes."""

import struct

import numpy as np


def _extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, 1, limits.max - 1, limits.max], dtype)


# One awkward tensor for each datatype that numpy can hold.
SAMPLES = {
    "BOOL": np.array([True, False, False, True]),
    **{f"INT{bits}": _extremes(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": _extremes(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "FP16": np.array([0.1, -65504, 6e-8, np.inf], np.float16),
    "FP32": np.array([0.1, -3.4e38, 1e-45, 16777216], np.float32),
    "FP64": np.array([0.1, -1.5e300, 2.0**-40, 2.0**53 + 2]),
    "BYTES": np.array([b"", b"nul\x00inside\x00", b"\xff\xfe\x80", "星".encode()], object),
}


def pack_strings(*strings):
    return b"".join(struct.pack("<I", len(string)) + string for string in strings)


def pack_ints(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)
