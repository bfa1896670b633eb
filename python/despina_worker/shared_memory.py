"""The worker's side of the shared file. src/worker/tensor-memory.ts and progress.ts describe it."""

from __future__ import annotations

import mmap
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from triton_python_backend_utils._datatypes import Array, DType

SHARED_FROM_BYTES = 32 * 1024

_SMALLEST_SLOT_BYTES = 64 * 1024
_SLOT_HEADER_BYTES = 64
_STARTED_WORD = 0
_FINISHED_WORD = 1
_FIRST_REVOKED_WORD = 8
_REVOKED_WORDS = 64


class SharedMemory:
    def __init__(self, descriptor: int) -> None:
        self._file = mmap.mmap(descriptor, 0)
        if hasattr(mmap, "MADV_DONTDUMP"):
            self._file.madvise(mmap.MADV_DONTDUMP)  # A core dump would fill in the holes.
        self._words = memoryview(self._file).cast("Q")
        self._borrowed: dict[int, weakref.ref[Array]] = {}
        self._lock = threading.Lock()
        self._slots_by_size: dict[int, list[int]] = {}
        self._next_offset = len(self._file) // 2
        self._holding: set[int] = set()
        self._used_since_trim: set[int] = set()

    def start(self, batch_id: int) -> bool:
        """Records that a batch starts. False if the server no longer wants it."""
        words = self._words
        words[_STARTED_WORD] = batch_id
        return words[_FIRST_REVOKED_WORD + batch_id % _REVOKED_WORDS] != batch_id

    @contextmanager
    def starting(self, call_id: int) -> Iterator[None]:
        """
        For work on a call that may exhaust the memory before its batch starts. A worker that is killed
        meanwhile takes the call with it; otherwise the call would go on to kill each replacement.
        """
        before, self._words[_STARTED_WORD] = self._words[_STARTED_WORD], call_id
        try:
            yield
        finally:
            self._words[_STARTED_WORD] = before

    def finish(self, batch_id: int) -> None:
        self._words[_FINISHED_WORD] = batch_id

    def borrow(self, offset: int, shape: tuple[int, ...], dtype: DType) -> Array:
        """A view of one of the server's slots, which goes back when the last array that uses it has gone."""
        array: Array = np.ndarray(shape, dtype, self._file, offset + _SLOT_HEADER_BYTES)
        self._borrowed[offset] = weakref.ref(array, lambda _: self._give_back(offset))
        return array

    def take(self, offset: int, length: int) -> bytes:
        """A copy of one of the server's slots, which goes back at once."""
        start = offset + _SLOT_HEADER_BYTES
        try:
            return self._file[start : start + length]
        finally:
            self._words[offset // 8] = 0

    def place(self, data: Array) -> int:
        """Copies the array to a slot and returns its offset, or 0 if it is to go through the socket."""
        size = max(_SMALLEST_SLOT_BYTES, 1 << (data.nbytes + _SLOT_HEADER_BYTES - 1).bit_length())
        # The holder may be this very thread, interrupted by a destructor; so never wait.
        if not self._lock.acquire(blocking=False):
            return 0
        try:
            offset = self._claim(size)
        finally:
            self._lock.release()
        if offset:
            np.ndarray(data.shape, data.dtype, self._file, offset + _SLOT_HEADER_BYTES)[...] = data
        return offset

    def trim(self) -> bool:
        """Gives back the memory of slots that have been free since the last trim. True if some still hold any."""
        with self._lock:
            unused = self._holding - self._used_since_trim
            self._used_since_trim.clear()
            for size, offsets in self._slots_by_size.items():
                for offset in unused.intersection(offsets):
                    if self._words[offset // 8] == 0:
                        self._discard(offset, size)
            if not self._holding:
                self._slots_by_size.clear()
                self._next_offset = len(self._file) // 2
            return bool(self._holding)

    def disown(self) -> None:
        """For a forked child: the slots are its parent's to fill and to give back."""
        self._borrowed.clear()
        self._lock = threading.Lock()
        self._slots_by_size.clear()
        self._next_offset = len(self._file)

    def _give_back(self, offset: int) -> None:
        del self._borrowed[offset]
        self._words[offset // 8] = 0

    def _claim(self, size: int) -> int:
        offsets = self._slots_by_size.setdefault(size, [])
        for offset in offsets:
            if self._words[offset // 8] == 0:
                break
        else:
            offset = self._next_offset
            if offset + size > len(self._file):
                return 0
            self._next_offset += size
            offsets.append(offset)
        self._words[offset // 8] = 1
        self._holding.add(offset)
        self._used_since_trim.add(offset)
        return offset

    def _discard(self, offset: int, size: int) -> None:
        self._holding.remove(offset)
        with suppress(AttributeError, OSError):  # Only Linux can punch holes.
            self._file.madvise(mmap.MADV_REMOVE, offset, size)
