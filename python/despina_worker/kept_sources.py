"""Keeps the source files that a generation has imported, so that its later instances run the same code."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path


class KeptSources:
    """All instances share `root`, under which each file lies by its full path. With none, nothing is kept."""

    def __init__(self, root: str | None) -> None:
        self._root = root
        self._started = time.time()

    def stand_ins(self, folders: Sequence[str]) -> list[str]:
        """For the end of `sys.path`, where they supply what has been deleted since."""
        return [self._root + folder for folder in folders] if self._root else []

    def read(self, path: str) -> bytes:
        if self._root is None or self._is_newer_than_process(path):
            return Path(path).read_bytes()
        kept = Path(self._root + path)
        with contextlib.suppress(OSError):
            return kept.read_bytes()
        source = Path(path).read_bytes()
        with contextlib.suppress(OSError):  # A full disk must not fail the import.
            kept.parent.mkdir(parents=True, exist_ok=True)
            draft = kept.with_name(f"{kept.name}.{os.getpid()}")
            draft.write_bytes(source)
            draft.replace(kept)
        return source

    def _is_newer_than_process(self, path: str) -> bool:
        """The model may then have written it itself, as one does that generates code and imports it."""
        try:
            return os.stat(path).st_ctime >= self._started
        except OSError:
            return False
