"""
Finds or builds the cached environment for a requirements.txt. src/backends/python/requirements.ts runs it.

An environment is built where it will stay, because its scripts name their own folder. It counts only once it
has its mark, and is built under a lock that ends with the processes that hold it. So this program may be
killed at any moment, and any number of servers may share the cache.
"""

from __future__ import annotations

import codecs
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

NOTICES, OUTCOME = 6, 4

_MARK = "despina-complete"
_LAST_LINES = 20
_SMALL_FILE_BYTES = 2**20
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_INCLUDING = ("-r", "--requirement", "-c", "--constraint")
_BUILD_PRODUCT = re.compile(r"\..*|build|__pycache__|.*\.egg-info")
# These would send packages elsewhere, or make them seem to be there already.
_MISLEADING = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")


class InstallError(Exception):
    pass


def environment_for(requirements: Path, cache: Path) -> Path:
    digest = hashlib.sha256(f"{os.path.realpath(sys.executable)} {sys.version}".encode())
    for part in _contents(requirements, requirements.parent, set()):
        digest.update(hashlib.sha256(part).digest())
    root = cache / digest.hexdigest()[:24]
    if _is_complete(root):
        return root  # Nothing was written, so a cache that is full may be read-only.

    cache.mkdir(parents=True, exist_ok=True)
    os.write(NOTICES, str(root).encode())
    with root.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_complete(root):
            _remove_abandoned(cache)
            shutil.rmtree(root, ignore_errors=True)
            try:
                _build(root, requirements, lock.fileno())
            except BaseException:
                shutil.rmtree(root, ignore_errors=True)
                raise
            (root / _MARK).touch()
    return root


def _is_complete(root: Path) -> bool:
    return (root / _MARK).exists() and (root / "bin/python").exists()


def _remove_abandoned(cache: Path) -> None:
    """What a killed install left. A lock's file stays, because another process may be about to take it."""
    for path in cache.glob("*.lock"):
        root = path.with_suffix("")
        with suppress(OSError), path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (root / _MARK).exists():
                shutil.rmtree(root)


def _contents(file: Path, working_folder: Path, seen: set[Path]) -> Iterator[bytes]:
    """All on this disk that decides what is installed: the file, those it includes, and local packages."""
    if file.resolve() in seen:
        return
    seen.add(file.resolve())
    for line in _lines(file):
        yield line.encode()
        match = _OPTION.fullmatch(line)
        option, value = match.groups() if match else ("", line)
        name = re.split(r"\[|;|\s--", value)[0].strip().strip("\"'")
        path = (file.parent if option else working_folder) / name
        if option in _INCLUDING and os.path.isfile(path):
            yield from _contents(path, working_folder, seen)
        elif name and os.path.isfile(path):
            yield from _file_contents(path)
        elif name and os.path.isdir(path) and (option or "/" in name or name.startswith(".")):
            # An editable install reads the folder itself.
            yield from [bytes(path.resolve())] if option in ("-e", "--editable") else _folder_contents(path)


def _lines(file: Path) -> list[str]:
    data = file.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell writes it.
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    return [line for raw in text.splitlines() if (line := _COMMENT.sub("", raw).strip())]


def _file_contents(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_SMALL_FILE_BYTES), b"")


def _folder_contents(root: Path) -> Iterator[bytes]:
    """Large files count by name and size: a folder of wheels can hold gigabytes."""
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not _BUILD_PRODUCT.fullmatch(name))
        for path in filter(Path.is_file, (Path(folder, name) for name in sorted(files))):
            size = path.stat().st_size
            yield bytes(path.relative_to(root))
            yield path.read_bytes() if size <= _SMALL_FILE_BYTES else str(size).encode()


def _build(root: Path, requirements: Path, lock: int) -> None:
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING}

    def run(what: str, *command: str) -> None:
        done = subprocess.run(
            command,
            cwd=requirements.parent,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[lock],  # An installer that outlives this process keeps others out.
        )
        if done.returncode != 0:
            output = "\n".join(done.stdout.decode(errors="replace").strip().splitlines()[-_LAST_LINES:])
            raise InstallError(f"{what} failed with status {done.returncode}:\n{output}")

    python = str(root / "bin/python")
    uv = shutil.which("uv")
    run("venv", sys.executable, "-I", "-m", "venv", *(["--without-pip"] if uv else []), str(root))
    if uv:
        install = ["uv", os.path.abspath(uv), "pip", "install", "--quiet", "--python", python]
    else:
        quietly = ["--quiet", "--no-input", "--disable-pip-version-check"]
        install = ["pip", python, "-I", "-m", "pip", "install", "--no-user", *quietly]
    run(*install, "-r", requirements.name)
    # Apart from the rest, because a file with hashes allows no requirement without one.
    if not any(root.glob("lib*/python*/site-packages/numpy")):
        run(*install, "numpy")


def main() -> int:
    """Writes the environment's folder, or else what went wrong."""
    if sys.version_info < (3, 9):  # noqa: UP036
        outcome, status = f"{sys.executable} is older than Python 3.9. Put a newer python3 first on PATH.", 1
    else:
        try:
            outcome, status = str(environment_for(Path(sys.argv[1]), Path(sys.argv[2]))), 0
        except InstallError as error:
            outcome, status = str(error), 1
        except OSError as error:
            outcome, status = f"{error}. To keep environments elsewhere, set XDG_CACHE_HOME.", 1
    os.write(OUTCOME, outcome.encode(errors="replace"))
    return status


if __name__ == "__main__":
    sys.exit(main())
