"""Reads the UBJSON that XGBoost writes. PyPI's reader has no wheels, and would need a compiler."""

from __future__ import annotations

from typing import Any

import numpy as np

_NUMBERS = {
    marker.encode(): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"))
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def parse_ubjson(content: bytes) -> Any:
    """Typed arrays become NumPy's. Raises EOFError or LookupError for a damaged document."""
    return _Reader(content).value()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._at = 0

    def value(self) -> Any:
        marker = self._take(1)
        if marker == b"{":
            fields = {}
            while not self._skip(b"}"):
                key = self._text()
                fields[key] = self.value()
            return fields
        if marker == b"[":
            return self._array()
        if marker == b"S":
            return self._text()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        dtype = _NUMBERS[marker]
        return np.frombuffer(self._take(dtype.itemsize), dtype).item()

    def _array(self) -> Any:
        dtype = _NUMBERS[self._take(1)] if self._skip(b"$") else None
        if self._skip(b"#"):
            count = self.value()
            if dtype is None:
                return [self.value() for _ in range(count)]
            return np.frombuffer(self._take(count * dtype.itemsize), dtype)
        items = []
        while not self._skip(b"]"):
            items.append(self.value())
        return items

    def _text(self) -> str:
        return self._take(self.value()).decode(errors="replace")

    def _skip(self, marker: bytes) -> bool:
        found = self._content.startswith(marker, self._at)
        self._at += found
        return found

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._content) - self._at:
            raise EOFError(f"it ends inside the value at byte {self._at}")
        self._at += size
        return self._content[self._at - size : self._at]
