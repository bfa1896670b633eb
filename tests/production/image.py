"""Follows the Dockerfile without a container engine. Each stage's /opt and /tmp are folders of its own."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from string import Template

from programs import run

NOBODY = 65534
OWN_PATH = re.compile(r"(?<![\w/.*)])(?=/(?:opt|tmp|mnt|models)\b)")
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


def build_image(sources: Path, folder: Path, env: dict[str, str]) -> Stage:
    context = context_of(sources, folder / "context")
    stages: dict[str, Stage] = {}
    text = (sources / "Dockerfile").read_text().replace("\\\n", "")
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        match instruction, rest.split():
            case "FROM", [_, *alias]:
                name = alias[-1] if alias else "image"
                stage = stages[name] = Stage(folder / name, env)
            case "WORKDIR", [path]:
                stage.folder = Path(stage.moved(path))
                stage.folder.mkdir(parents=True)
            case "COPY", [source, target]:
                stage.copy(context / source, target)
            case "COPY", [origin, source, target]:
                stage.copy(Path(stages[origin.removeprefix("--from=")].moved(source)), target)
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
                assert instruction in ("EXPOSE", "CMD"), f"{instruction} {rest} is not followed here"
    return stage
