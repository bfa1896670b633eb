"""A client's system shared memory."""

import contextlib
import uuid
from pathlib import Path

from kit.rest import post


@contextlib.contextmanager
def segment(content: bytes):
    """A POSIX shared memory object. Yields its key and the file through which to read and write it."""
    path = Path("/dev/shm") / f"acceptance_client_{uuid.uuid4().hex}"
    path.write_bytes(content)
    try:
        yield f"/{path.name}", path
    finally:
        path.unlink(missing_ok=True)


def register(server, name, key, byte_size, offset=0):
    body = {"key": key, "offset": offset, "byte_size": byte_size}
    return post(server, f"/v2/systemsharedmemory/region/{name}/register", body)


def in_region(region, byte_size, offset=0):
    return {
        "shared_memory_region": region,
        "shared_memory_byte_size": byte_size,
        "shared_memory_offset": offset,
    }
