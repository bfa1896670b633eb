"""
Finds or builds the cached environment for a requirements.txt. src/backends/python/requirements.ts runs it.
With a third argument, the environment adds to the pinned one in that folder, whose Python must run this.

An environment is built where it will stay, because its scripts name their own folder. It counts only once it
has its mark, and is built under a lock that ends with the processes that hold it. So this program may be
killed at any moment, and any number of servers may share the cache. A server that uses an environment
holds a shared lock on the mark.
"""

from __future__ import annotations

import codecs
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

NOTICES, OUTCOME = 6, 4

_MARK = "despina-complete"
_LAST_LINES = 20
_LAST_BYTES = 2**16
_PROGRESS_SECS = 5
_REPEAT_SECS = 20
_SMALL_FILE_BYTES = 2**20
_COMMENT = re.compile(r"(^|\s)#.*")
OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_INCLUDING = ("-r", "--requirement", "-c", "--constraint")
_BUILD_PRODUCT = re.compile(r"\..*|build|__pycache__|.*\.egg-info")
# These would send packages elsewhere, or make them seem to be there already.
_MISLEADING = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")


class InstallError(Exception):
    pass


class Builder:
    """Runs the installers that fill one environment."""

    def __init__(self, root: Path, lock: int, working_folder: Path) -> None:
        self.root = root
        self.python = str(root / "bin/python")
        uv = shutil.which("uv")
        self.uv = uv and os.path.abspath(uv)
        self._lock = lock
        self._working_folder = working_folder

    def create_venv(self) -> None:
        without_pip = ["--without-pip"] if self.uv else []
        self.run("venv", sys.executable, "-I", "-m", "venv", *without_pip, str(self.root))

    def install(self, *arguments: str) -> None:
        if self.uv:
            self.run("uv", self.uv, "pip", "install", "--no-progress", "--python", self.python, *arguments)
        else:
            self.pip(*arguments)

    def pip(self, *arguments: str) -> None:
        quietly = ["--no-input", "--disable-pip-version-check", "--no-warn-script-location"]
        self.run("pip", self.python, "-I", "-m", "pip", "install", "--no-user", *quietly, *arguments)

    def run(self, what: str, *command: str, limit_secs: int | None = None, **settings: str) -> None:
        """Every few seconds, it passes on the last line that the program wrote."""
        variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
        with tempfile.TemporaryFile() as output:

            def last_lines() -> list[str]:
                start = max(0, os.fstat(output.fileno()).st_size - _LAST_BYTES)
                text = os.pread(output.fileno(), _LAST_BYTES, start).decode(errors="replace")
                return text.strip().splitlines()[-_LAST_LINES:] or [""]

            process = subprocess.Popen(
                command,
                cwd=self._working_folder,
                env={**variables, **settings},
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[self._lock],  # An installer that outlives this process keeps others out.
            )
            started = time.monotonic()
            shown, shown_secs = "", 0
            while not _ends_within(process, _PROGRESS_SECS):
                secs = round(time.monotonic() - started)
                if limit_secs and secs >= limit_secs:
                    process.kill()
                    process.wait()
                    raise InstallError(f"{what} got no answer within {limit_secs} s")
                line = " ".join(last_lines()[-1].split())[:120] or "working"
                if line != shown or secs - shown_secs >= _REPEAT_SECS:
                    notice(f"{what}, after {secs} s: {line}")
                    shown, shown_secs = line, secs
            if process.returncode != 0:
                raise InstallError(
                    "\n".join([f"{what} failed with status {process.returncode}:", *last_lines()])
                )


def _ends_within(process: subprocess.Popen[bytes], secs: int) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(secs)
    return process.returncode is not None


def notice(line: str) -> None:
    os.write(NOTICES, f"{line}\n".encode(errors="replace"))


def python_identity() -> str:
    return f"{os.path.realpath(sys.executable)} {sys.version}"


def environment_for(requirements: Path, cache: Path, base: Path | None = None) -> Path:
    digest = hashlib.sha256((base.name if base else python_identity()).encode())
    for part in _contents(requirements, requirements.parent, set()):
        digest.update(hashlib.sha256(part).digest())
    root = cache / digest.hexdigest()[:24]
    if is_complete(root):
        return root  # Nothing was written, so a cache that is full may be read-only.

    notice(f"installing {requirements} in {root}")
    facts = {"requirements": str(requirements), **({"base": base.name} if base else {})}
    build = _build_on_base if base else _build
    return build_once(root, lambda builder: build(builder, requirements), facts, requirements.parent)


def build_once(
    root: Path, build: Callable[[Builder], None], facts: dict[str, str], working_folder: Path
) -> Path:
    """The mark holds the `facts`, for `despina cache`."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            notice(f"waiting for another process that works on {root}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_complete(root):
            _remove_abandoned(root.parent)
            shutil.rmtree(root, ignore_errors=True)
            try:
                build(Builder(root, lock.fileno(), working_folder))
                draft = root / f"{_MARK}.draft"
                draft.write_text(json.dumps(facts))
                draft.rename(root / _MARK)
            except BaseException:
                shutil.rmtree(root, ignore_errors=True)
                raise
    return root


def is_complete(root: Path) -> bool:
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
    for line in read_lines(file):
        yield line.encode()
        match = OPTION.fullmatch(line)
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


def read_lines(file: Path) -> list[str]:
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


def _build(builder: Builder, requirements: Path) -> None:
    builder.create_venv()
    builder.install("-r", requirements.name)
    # Apart from the rest, because a file with hashes allows no requirement without one.
    if not any(builder.root.glob("lib*/python*/site-packages/numpy")):
        builder.install("numpy")


def _build_on_base(builder: Builder, requirements: Path) -> None:
    """It sees the packages of this Python behind its own, so PyTorch is not installed a second time."""
    builder.run("venv", sys.executable, "-I", "-m", "venv", "--without-pip", str(builder.root))
    packages = next(builder.root.glob("lib/python*/site-packages"))
    (packages / "despina-base.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!a})\n"
    )
    builder.pip("-r", requirements.name)  # uv would not see them.


def report(find: Callable[[], Path | str]) -> int:
    """Writes the environment's folder, or else what went wrong, and returns the exit status."""
    if sys.version_info < (3, 9):  # noqa: UP036
        outcome, status = f"{sys.executable} is older than Python 3.9. Put a newer python3 first on PATH.", 1
    else:
        try:
            outcome, status = str(find()), 0
        except InstallError as error:
            outcome, status = str(error), 1
        except OSError as error:
            outcome, status = f"{error}. To keep environments elsewhere, set XDG_CACHE_HOME.", 1
    os.write(OUTCOME, outcome.encode(errors="replace"))
    return status


if __name__ == "__main__":
    sys.exit(report(lambda: environment_for(*map(Path, sys.argv[1:]))))
