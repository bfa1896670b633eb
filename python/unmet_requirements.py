"""
Writes, one to a line, what this Python lacks of a requirements.txt. It reads metadata, and imports no package
that is listed. Its arguments are the file and the oldest minor version of Python 3 that will do.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module, metadata, util
from pathlib import Path
from types import ModuleType
from typing import Any

from install_requirements import OPTION, OUTCOME, read_lines


def unmet(file: Path, least_minor: int) -> Iterator[str]:
    if sys.version_info < (3, least_minor):
        yield f"Python 3.{least_minor} or later"
        return
    packaging = _packaging()
    # The worker itself needs NumPy.
    lines = [*_requirements(file, False, set()), ("numpy", False)]
    if not packaging:
        # Bare names need no parser, so a Python that has PyTorch but not pip still runs the pytorch backend.
        yield from (
            line if line.isidentifier() else "packaging" for line, _ in lines if not _has_module(line)
        )
        return
    for line, is_constraint in lines:
        try:
            requirement = packaging.Requirement(line)
        except ValueError:
            yield line  # A path or an address: nothing says which package that is.
        else:
            yield from _unmet(packaging, requirement, "", is_constraint, set())


def _packaging() -> ModuleType | None:
    for name in ("packaging.requirements", "pip._vendor.packaging.requirements"):
        try:
            return import_module(name)
        except ImportError:
            continue
    return None


def _requirements(file: Path, is_constraint: bool, seen: set[Path]) -> Iterator[tuple[str, bool]]:
    if file.resolve() in seen:
        return
    seen.add(file.resolve())
    for line in "\n".join(read_lines(file)).replace("\\\n", " ").splitlines():
        match = OPTION.fullmatch(line)
        option, value = match.groups() if match else ("", line)
        if not option:
            yield re.split(r"\s--", line)[0].strip(), is_constraint
        elif option in ("-r", "--requirement", "-c", "--constraint"):
            included = file.parent / value.strip("\"'")
            if included.is_file():
                yield from _requirements(included, option in ("-c", "--constraint"), seen)
            else:
                yield line, False
        elif option in ("-e", "--editable"):
            yield line, False


def _unmet(
    packaging: ModuleType, requirement: Any, extra: str, is_constraint: bool, seen: set[tuple[str, str]]
) -> Iterator[str]:
    if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
        return
    wanted = f"{requirement.name}{requirement.specifier}"
    try:
        found = metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        if not is_constraint and not _has_module(requirement.name):
            yield wanted
        return
    if requirement.url and not found.read_text("direct_url.json"):
        yield str(requirement)
    elif not requirement.specifier.contains(found.version, prereleases=True):
        yield f"{wanted} (it has {found.version})"
    for name in requirement.extras:
        if (requirement.name, name) not in seen:
            seen.add((requirement.name, name))
            for line in found.requires or []:
                if "extra" in line:
                    yield from _unmet(packaging, packaging.Requirement(line), name, False, seen)


def _has_module(name: str) -> bool:
    """A build under another name, as tensorflow-cpu is, or from source, does as well."""
    spec = util.find_spec(name) if name.isidentifier() else None
    return spec is not None and spec.origin is not None


if __name__ == "__main__":
    os.write(OUTCOME, "\n".join(dict.fromkeys(unmet(Path(sys.argv[1]), int(sys.argv[2])))).encode())
