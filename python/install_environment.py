"""
Finds or builds one of the pinned environments, with the locks and the mark of install_requirements.py.
src/backends/python/pinned.ts runs it, with a `Request` as JSON.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from install_requirements import (
    Builder,
    InstallError,
    build_once,
    is_complete,
    notice,
    python_identity,
    read_lines,
    report,
)

_CONDA_PYTHON = "3.12"
_CONDA_PROGRAMS = ("micromamba", "mamba", "conda")
# For the worker, for unmet_requirements.py, and for what a model adds to the environment.
_ALWAYS = ("numpy", "packaging", "pip")
_INDEX_ANSWER_SECS = 20
# On the disk, with what each build of PyTorch depends on.
_CONDA_MEGABYTES = 1800
_CPU_MEGABYTES = 1000
_PYPI_MEGABYTES = 5500 if sys.platform == "linux" else 700


@dataclass(frozen=True)
class Request:
    name: str
    # A digest of all that decides what is installed.
    recipe: str
    pins: str
    cache: str
    least_minor: int
    megabytes: int
    # The versions of torch and torchvision.
    pytorch: dict[str, str] | None
    has_gpu: bool
    may_install: bool


@dataclass(frozen=True)
class Way:
    """One way to get a Python, with PyTorch if that is wanted. The pins go on top of it."""

    name: str
    python: str
    packages: list[str]
    megabytes: int
    start: Callable[[Builder], None] | None


class NotAvailable(InstallError):
    """Another way may work."""


def environment_for(request: Request) -> Path | str:
    """Nothing, if there is none and none may be made."""
    ways = {_root(request, way): way for way in _ways(request)}
    found = next(filter(is_complete, ways), "")
    if found or not request.may_install:
        return found
    *preferred, last = [root for root, way in ways.items() if way.start]
    for root in preferred:
        try:
            return _install(request, ways[root], root)
        except NotAvailable as error:
            notice(f"that build of PyTorch cannot be had: {_last_words(error)}")
    return _install(request, ways[last], last)


def _last_words(error: Exception) -> str:
    first, *output = str(error).splitlines()
    return " ".join([first, *(line.strip() for line in output[-3:])])


def _ways(request: Request) -> list[Way]:
    python = python_identity()
    if not request.pytorch:
        return [Way("pypi", python, [], 0, Builder.create_venv)]
    named = " and ".join(f"{name} {version}" for name, version in request.pytorch.items())
    pins = [f"{name}=={version}.*" for name, version in request.pytorch.items()]
    with_cuda = ", with NVIDIA's CUDA libraries" if sys.platform == "linux" else ""
    pypi = Way("pypi", python, [f"{named} from PyPI{with_cuda}"], _PYPI_MEGABYTES, partial(_pypi, pins))
    if request.has_gpu:
        return [pypi]
    conda = next(filter(None, map(shutil.which, _CONDA_PROGRAMS)), None)
    from_conda = f"Python {_CONDA_PYTHON} and the CPU build of {named} from conda-forge"
    start = partial(_conda, conda, request.pytorch) if conda else None
    from_index = f"the CPU build of {named} from PyTorch's index"
    return [
        # It has a Python of its own, and so serves whichever python3 is on PATH.
        Way("conda", "", [from_conda], _CONDA_MEGABYTES, start),
        Way("cpu", python, [from_index], _CPU_MEGABYTES, partial(_cpu_index, pins)),
        pypi,
    ]


def _root(request: Request, way: Way) -> Path:
    identity = f"{request.recipe} {sys.platform} {platform.machine()} {way.python}"
    return Path(
        request.cache, f"{request.name}-{way.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    )


def _install(request: Request, way: Way, root: Path) -> Path:
    if way.python and sys.version_info < (3, request.least_minor):
        conda = "" if request.has_gpu or not request.pytorch else ", or micromamba"
        raise InstallError(
            f"its packages need Python 3.{request.least_minor} or later, and {sys.executable} is "
            f"{platform.python_version()}. Put a newer python3{conda} on PATH."
        )

    def build(builder: Builder) -> None:
        assert way.start
        # Pins that differ by the version of Python have one name.
        names = dict.fromkeys(line.split("==")[0] for line in read_lines(Path(request.pins)))
        gigabytes = (way.megabytes + request.megabytes) / 1000
        packages = "; ".join([*way.packages, ", ".join(names)])
        notice(
            f"installing the environment '{request.name}', about {gigabytes:.1f} GB, in {root}: {packages}"
        )
        way.start(builder)
        builder.install("-r", request.pins, *_ALWAYS)
        notice(f"installed the environment '{request.name}'")

    facts = {"environment": request.name, "recipe": request.recipe}
    return build_once(root, build, facts, Path(request.pins).parent)


def _pypi(pins: list[str], builder: Builder) -> None:
    builder.create_venv()
    builder.install(*pins)


def _conda(program: str, pytorch: dict[str, str], builder: Builder) -> None:
    packages = [f"pytorch-cpu={pytorch['torch']}", f"torchvision={pytorch['torchvision']}"]
    create = [
        "create",
        "--yes",
        "--prefix",
        str(builder.root),
        "--override-channels",
        "--channel=conda-forge",
    ]
    try:
        command = [os.path.abspath(program), *create, f"python={_CONDA_PYTHON}", "pip", *packages]
        builder.run(Path(program).name, *command)
    except InstallError as error:
        raise NotAvailable(error) from error


def _cpu_index(pins: list[str], builder: Builder) -> None:
    builder.create_venv()
    try:
        if not builder.uv:
            builder.install("uv")
        uv = builder.uv or str(builder.root / "bin/uv")
        # Only PyTorch itself: all else comes from the index that the user's installer is set to.
        command = [
            uv,
            "pip",
            "install",
            "--python",
            builder.python,
            "--torch-backend=cpu",
            "--no-deps",
            *pins,
        ]
        # A network that blocks the index often just stays silent.
        builder.run("uv", *command, "--dry-run", limit_secs=_INDEX_ANSWER_SECS, UV_HTTP_RETRIES="0")
        builder.run("uv", *command)
    except InstallError as error:
        raise NotAvailable(error) from error
    builder.install(*pins)


if __name__ == "__main__":
    sys.exit(report(lambda: environment_for(Request(**json.loads(sys.argv[1])))))
