"""Follows the Dockerfile without a container engine. Each stage's /opt, /etc and /tmp are folders of its own."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from string import Template

from programs import run

NOBODY = 65534
OWN_PATH = re.compile(r"(?<![\w/.*)])(?=/(?:opt|tmp|mnt|models|etc)\b)")
# It needs root. The caller puts the same programs on PATH.
SYSTEM_STEP = "apt-get update"


def as_user(user: int) -> dict:
    """Options for a child process. Anyone but root is unprivileged already."""
    return {"user": user, "group": user, "extra_groups": []} if os.getuid() == 0 else {}


class Stage:
    def __init__(self, root: Path, env: dict[str, str]) -> None:
        self.root = root
        self.folder = root
        self.env = {**env, "HOME": str(root / "tmp"), "TMPDIR": str(root / "tmp")}
        self.user = 0
        self.command: list[str] = []
        (root / "tmp").mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc/ld.so.conf.d").mkdir(parents=True)

    def moved(self, text: str) -> str:
        return OWN_PATH.sub(str(self.root), text)

    def copy(self, source: Path, target: str) -> None:
        place = self.folder / self.moved(target)
        place.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, place, symlinks=True, dirs_exist_ok=True)
        else:
            place.write_text(self.moved(source.read_text()))
            shutil.copymode(source, place)

    def run(self, script: str) -> None:
        if os.getuid() == 0:
            run("chown", "-hR", f"{NOBODY}:{NOBODY}", self.root)
        run("sh", "-c", self.moved(script), cwd=self.folder, env=self.env, umask=0o022, **as_user(NOBODY))


def context_of(sources: Path, folder: Path) -> Path:
    """What .dockerignore lets through. Its other lines name what a fresh clone lacks."""
    for name in re.findall(r"^!(.*)", (sources / ".dockerignore").read_text(), re.MULTILINE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (sources / name).is_dir() else shutil.copy)(sources / name, folder / name)
    return folder


def stages_in(dockerfile: Path) -> dict[str, list[tuple[str, str]]]:
    """The instructions of each stage, by its name. The last needs none."""
    stages: dict[str, list[tuple[str, str]]] = {}
    text = dockerfile.read_text().replace("\\\n", "")
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        if instruction == "FROM":
            steps = stages[rest.partition(" AS ")[2]] = []
        steps.append((instruction, rest))
    return stages


class Builder:
    """Builds only the stages that a target needs, each once."""

    def __init__(self, sources: Path, folder: Path, env: dict[str, str]) -> None:
        self.folder = folder
        self.env = env
        self.context = context_of(sources, folder / "context")
        self.steps = stages_in(sources / "Dockerfile")
        self.built: dict[str, Stage] = {}

    def build(self, target: str | None = None) -> Stage:
        name = list(self.steps)[-1] if target is None else target
        if name not in self.built:
            (_, origin), *steps = self.steps[name]
            base = origin.split()[0]
            # A virtual environment cannot move, so a stage goes on in the folder of the one that it starts from.
            stage = self.build(base) if base in self.steps else Stage(self.folder / name, self.env)
            for step in steps:
                self.follow(stage, *step)
            self.built[name] = stage
        return self.built[name]

    @contextlib.contextmanager
    def trial(self, stage: Stage) -> Iterator[None]:
        """Undoes what the block builds on top of the stage."""
        saved = self.folder / "saved"
        built, settings = dict(self.built), copy.deepcopy(vars(stage))
        run("cp", "-a", stage.root, saved)
        try:
            yield
        finally:
            shutil.rmtree(stage.root)
            saved.rename(stage.root)
            self.built = built
            vars(stage).update(settings)

    def follow(self, stage: Stage, instruction: str, rest: str) -> None:
        match instruction, rest.split():
            case "WORKDIR", [path]:
                stage.folder = Path(stage.moved(path))
                stage.folder.mkdir(parents=True)
            case "COPY", [source, target]:
                stage.copy(self.context / source, target)
            case "COPY", [origin, source, target]:
                stage.copy(Path(self.build(origin.removeprefix("--from=")).moved(source)), target)
            case "RUN", _:
                if not rest.startswith(SYSTEM_STEP):
                    stage.run(rest)
            case "ARG" | "ENV", settings:
                for key, value in (setting.split("=", 1) for setting in settings):
                    stage.env[key] = Template(stage.moved(value)).substitute(stage.env)
            case "USER", [ids]:
                stage.user = int(ids.split(":")[0])
            case "ENTRYPOINT", _:
                stage.command = json.loads(rest)
            case _:
                assert instruction in ("EXPOSE", "CMD", "LABEL"), f"{instruction} {rest} is not followed here"
