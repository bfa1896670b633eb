"""Renders the chart with real Helm, and starts a pod's container as a plain process."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path

import yaml

from kit.server import CHECKOUT, SERVER_CMD, free_ports
from programs import Daemon, run

CHART = CHECKOUT / "deploy/chart"
LEAST_VALUES = {"image": {"repository": "despina"}, "models": {"repository": "/models"}}


def helm(folder: Path, *arguments, values: dict, status: int = 0) -> str:
    """Helm sees no cluster but the one in `folder`/kubeconfig, if there is one."""
    (folder / "values.json").write_text(json.dumps({**LEAST_VALUES, **values}))
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
    return run("helm", *arguments, CHART, "--values", folder / "values.json", env=env, status=status)


def render(folder: Path, **values) -> dict[str, dict]:
    """The chart's objects, by kind."""
    documents = yaml.safe_load_all(helm(folder, "template", "test", values=values))
    return {document["kind"]: document for document in documents if document}


def pod_of(objects: dict[str, dict]) -> dict:
    return objects["Deployment"]["spec"]["template"]["spec"]


def any_ports() -> dict[str, int]:
    return dict(zip(("http", "grpc", "metrics"), free_ports(3), strict=True))


class Pod(Daemon):
    """The chart's own arguments, on a loopback address that stands for the pod's."""

    def __init__(self, spec: dict, address: str, folder: Path, env: dict[str, str]) -> None:
        (container,) = spec["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        probe = container["readinessProbe"]["httpGet"]
        self.address = address
        self.readiness_path = probe["path"]
        self.metrics_url = f"http://{address}:{ports['metrics']}/metrics"
        argv = [*shlex.split(SERVER_CMD), *container["args"]]
        argv += [f"--{name}-address={address}" for name in ports]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        super().__init__(
            argv,
            folder / f"pod-{address}.log",
            f"{probe['scheme'].lower()}://{address}:{ports[probe['port']]}",
            env={**os.environ, "PATH": path, "POD_IP": address, **env},
        )
