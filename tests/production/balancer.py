"""Traefik in front of some pods. It learns which are ready from their readiness probe alone."""

from __future__ import annotations

import json
import os
from pathlib import Path

from kit.rest import get, ok
from kit.server import HOST, free_ports
from kit.waiting import until
from programs import Daemon

PROTOCOLS = ("http", "grpc")
# `request` balances each request, as an ingress does, and `connection` each connection, as a Service does.
# Neither retries. `redial` is `request`, but tries the next pod if it could not connect to one.
MANNERS = ("request", "connection", "redial")


def routing(addresses: list[str], ports: dict[str, int], readiness_path: str) -> dict:
    check = {"port": ports["http"], "interval": "200ms", "timeout": "10s"}
    asking = {"send": f"GET {readiness_path} HTTP/1.0\r\n\r\n", "expect": "HTTP/1.1 200"}
    http = {"routers": {}, "services": {}, "middlewares": {"redial": {"retry": {"attempts": 3}}}}
    tcp = {"routers": {}, "services": {}}
    for protocol, scheme in zip(PROTOCOLS, ("http", "h2c"), strict=True):
        places = [f"{address}:{ports[protocol]}" for address in addresses]
        http["services"][protocol] = {
            "loadBalancer": {
                "servers": [{"url": f"{scheme}://{place}"} for place in places],
                "healthCheck": {**check, "scheme": "http", "path": readiness_path},
            }
        }
        tcp["services"][protocol] = {
            "loadBalancer": {
                "servers": [{"address": place} for place in places],
                "healthCheck": {**check, **asking},
            }
        }
        for layer, manner, settings in [
            (http, "request", {"rule": "PathPrefix(`/`)"}),
            (http, "redial", {"rule": "PathPrefix(`/`)", "middlewares": ["redial"]}),
            (tcp, "connection", {"rule": "HostSNI(`*`)"}),
        ]:
            door = f"{protocol}-{manner}"
            layer["routers"][door] = {"entryPoints": [door], "service": protocol, **settings}
    return {"http": http, "tcp": tcp}


class Balancer(Daemon):
    def __init__(
        self, addresses: list[str], ports: dict[str, int], readiness_path: str, folder: Path
    ) -> None:
        names = ["traefik", *(f"{protocol}-{manner}" for protocol in PROTOCOLS for manner in MANNERS)]
        self.doors = {
            name: f"{HOST}:{port}" for name, port in zip(names, free_ports(len(names)), strict=True)
        }
        (folder / "routing.yaml").write_text(json.dumps(routing(addresses, ports, readiness_path)))
        settings = {
            "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
            "api": {"insecure": True, "dashboard": False},
            "entryPoints": {name: {"address": address} for name, address in self.doors.items()},
            "providers": {"file": {"filename": str(folder / "routing.yaml"), "watch": False}},
        }
        (folder / "traefik.yaml").write_text(json.dumps(settings))
        super().__init__(
            ["traefik", f"--configFile={folder / 'traefik.yaml'}"],
            folder / "traefik.log",
            f"http://{self.doors['traefik']}",
            env={"PATH": os.environ["PATH"], "HOME": str(folder)},
        )

    def wait_until_using(self, addresses: set[str]) -> None:
        def in_use(layer: str, protocol: str) -> set[str]:
            statuses = ok(get(self, f"/api/{layer}/services/{protocol}@file"))["serverStatus"]
            return {
                place.split("/")[-1].split(":")[0] for place, status in statuses.items() if status == "UP"
            }

        for layer in ("http", "tcp"):
            for protocol in PROTOCOLS:
                self.wait_for(f"/api/{layer}/services/{protocol}@file")
                until(lambda: in_use(layer, protocol) == addresses, what=f"{addresses} alone", interval=0.05)
