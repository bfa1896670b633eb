"""Frames to and from bytes. src/worker/frame.ts describes them."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from triton_python_backend_utils import Tensor, TritonModelException, deserialize_bytes_tensor
from triton_python_backend_utils._datatypes import DTYPES
from triton_python_backend_utils._tensor import tensor_of

from .shared_memory import SHARED_FROM_BYTES, SharedMemory

if TYPE_CHECKING:
    from triton_python_backend_utils._datatypes import DType

    # Kind, flags, id, metadata, tensors, wanted outputs.
    Frame = tuple[int, int, int, Any, list[Tensor], frozenset[str]]
    _Layout = tuple[list[tuple[str, str, tuple[int, ...], DType]], frozenset[str]]

WORK, CONTROL, MEMORY, REPLY = 3, 4, 5, 6
REQUEST, RESPONSE, EXECUTED, MESSAGE, RESULT = 1, 2, 3, 4, 5
LAST, EMPTY, STREAM, BLOCKING, INLINE = 1, 2, 4, 8, 16

_HEADER = struct.Struct("<IBBxxIIQ")
_TENSOR_HEADER = struct.Struct("<II")
_EXECUTED = struct.Struct("<IBBxxIIQddd")
_HEADER_BYTES = _HEADER.size
_MAX_FRAME_BYTES = 2**31 - 1
_BUFFER_BYTES = 256 * 1024
_KEPT_LAYOUTS = 256
_PADDING = [bytes(count) for count in range(8)]
_NO_LAYOUT: _Layout = ([], frozenset())


class FrameReader:
    """Reads one socket, for one thread. Every tensor owns its memory, so a model may keep and change it."""

    def __init__(self, descriptor: int, memory: SharedMemory) -> None:
        self._socket = io.FileIO(descriptor, "r", closefd=False)
        self._memory = memory
        self._usual_buffer = self._buffer = bytearray(_BUFFER_BYTES)
        self._view = memoryview(self._buffer)
        self._start = self._end = 0
        self._layouts: dict[bytes, _Layout] = {b"": _NO_LAYOUT}

    def read(self) -> Frame:
        """
        Waits for the next frame, and raises EOFError if the server has gone. A frame whose tensors NumPy
        cannot hold comes with none, and with an `error` in its metadata.
        """
        if self._end - self._start < _HEADER_BYTES:
            self._fill(_HEADER_BYTES)
        size, kind, flags, metadata_bytes, layout_bytes, frame_id = _HEADER.unpack_from(
            self._buffer, self._start
        )
        if self._end - self._start < size:
            self._fill(size)
        buffer = self._buffer
        at = self._start + _HEADER_BYTES
        self._start += size

        metadata = json.loads(buffer[at : at + metadata_bytes]) if metadata_bytes else None
        at += metadata_bytes
        key = self._view[at : at + layout_bytes].tobytes()
        described, outputs = self._layouts.get(key) or self._parse_layout(key)
        at += layout_bytes

        tensors = []
        for name, datatype, shape, dtype in described:
            length, place = _TENSOR_HEADER.unpack_from(buffer, at)
            start = at + 8
            at = start if place else start + length + (-length & 7)
            packed = None
            try:
                if datatype == "BYTES" and place:
                    with self._memory.starting(frame_id) if kind == REQUEST else nullcontext():
                        packed = self._memory.take(place, length)
                        array = deserialize_bytes_tensor(packed).reshape(shape)
                elif datatype == "BYTES":
                    packed = bytes(buffer[start : start + length])
                    array = deserialize_bytes_tensor(packed).reshape(shape)
                elif place:
                    array = self._memory.borrow(place, shape, dtype)
                else:
                    array = np.ndarray(shape, dtype, buffer[start:at])
            except (ValueError, TypeError, MemoryError, TritonModelException) as error:
                message = f"NumPy cannot hold '{name}': {str(error) or 'the process is out of memory'}"
                metadata = {"error": {"code": "INVALID_ARG", "message": message}}
            else:
                tensors.append(tensor_of(name, datatype, array, packed))
        return kind, flags, frame_id, metadata, tensors, outputs

    def _fill(self, needed: int) -> None:
        unread = self._end - self._start
        if unread or self._buffer is not self._usual_buffer:
            rest = self._buffer[self._start : self._end]
            self._buffer = self._usual_buffer if needed <= _BUFFER_BYTES else bytearray(needed)
            self._view = memoryview(self._buffer)
            self._view[:unread] = rest
        self._start, self._end = 0, unread
        while self._end < needed:
            count = self._socket.readinto(self._view[self._end :] if self._end else self._view)
            if not count:
                raise EOFError
            self._end += count

    def _parse_layout(self, key: bytes) -> _Layout:
        if len(self._layouts) > _KEPT_LAYOUTS:
            self._layouts = {b"": _NO_LAYOUT}
        tensors, outputs = json.loads(key)
        described = [(name, datatype, tuple(shape), DTYPES[datatype]) for name, datatype, shape in tensors]
        layout = self._layouts[key] = (described, frozenset(outputs))
        return layout


class FrameEncoder:
    """Encodes frames that carry tensors, for any thread."""

    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self._layouts: dict[tuple[object, ...], bytes] = {}

    def encode(
        self,
        kind: int,
        flags: int,
        frame_id: int,
        metadata: object,
        tensors: Sequence[Tensor],
        outputs: Collection[str] = (),
    ) -> bytes:
        """
        The tensors are copied. Metadata of bytes is taken to be `padded_json` already. Raises if the frame is
        too large, having taken no slot.
        """
        described: list[object] = []
        most = 0
        for tensor in tensors:
            array = tensor._array
            described.append((tensor._name, tensor._datatype, array.shape))
            most += 16 + (array.nbytes if tensor._packed is None else len(tensor._packed))
        key = (*described, *outputs)
        layout = self._layouts.get(key) or self._keep_layout(key, padded_json([described, list(outputs)]))
        metadata_json = (
            b"" if metadata is None else metadata if type(metadata) is bytes else padded_json(metadata)
        )
        size = _HEADER_BYTES + len(metadata_json) + len(layout)
        if size + most > _MAX_FRAME_BYTES:
            raise TritonModelException(f"{size + most} bytes of tensors are too many: the limit is 2 GiB")

        parts = [b"", metadata_json, layout]
        for tensor in tensors:
            array = tensor._array if tensor._packed is None else np.frombuffer(tensor._packed, np.uint8)
            length = array.nbytes
            place = self._memory.place(array) if length >= SHARED_FROM_BYTES else 0
            if place:
                parts.append(_TENSOR_HEADER.pack(length, place))
                size += 8
            else:
                padding = -length & 7
                parts += (_TENSOR_HEADER.pack(length, 0), array.tobytes(), _PADDING[padding])
                size += 8 + length + padding
        parts[0] = _HEADER.pack(size, kind, flags, len(metadata_json), len(layout), frame_id)
        return b"".join(parts)

    def _keep_layout(self, key: tuple[object, ...], layout: bytes) -> bytes:
        if len(self._layouts) > _KEPT_LAYOUTS:
            self._layouts.clear()
        self._layouts[key] = layout
        return layout


def plain_frame(kind: int, flags: int, frame_id: int, metadata: object) -> bytes:
    """A frame without tensors."""
    metadata_json = b"" if metadata is None else padded_json(metadata)
    return (
        _HEADER.pack(_HEADER_BYTES + len(metadata_json), kind, flags, len(metadata_json), 0, frame_id)
        + metadata_json
    )


def executed_frame(flags: int, input_secs: float, infer_secs: float, output_secs: float) -> bytes:
    return _EXECUTED.pack(
        _EXECUTED.size, EXECUTED, flags, 0, 0, 0, input_secs * 1e6, infer_secs * 1e6, output_secs * 1e6
    )


def padded_json(value: object) -> bytes:
    encoded = json.dumps(value).encode()
    return encoded + b" " * (-len(encoded) & 7)
