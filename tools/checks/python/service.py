"""The broker and agents that the Python package's tests and checks run against."""

import json
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tools.rig import TENANT_CONTEXT, Cluster, wait_for

ENDPOINTS = ["hq", "aidc", "oslo"]
LINK = '[[link]]\nname = "to-{0}"\nbetween = ["hq", "{0}"]\ncapacity = "1Gbit/s"\ndelay = "1ms"\n'


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Service(Cluster):
    """On loopback, with a pinned key. Each endpoint's root is the directory of its name, and `hq` has /samples."""

    def __init__(self, stack: ExitStack) -> None:
        super().__init__(stack)
        self.port = free_port()
        self.broker = self.start_broker(f"--listen 127.0.0.1:{self.port} --url https://127.0.0.1:{self.port}")
        sites = "".join(f'[[site]]\nname = "{name}"\n' for name in ENDPOINTS)
        self.apply_topology(sites + "".join(map(LINK.format, ENDPOINTS[1:])))
        self.as_admin("tenant create acme")
        self.as_admin("tariff set default --currency EUR --per-tb 2")
        for name in ENDPOINTS:
            (self.dir / name).mkdir()
            self.invite(name, name, flags="--max-rate 10Gbit/s --max-files-per-s 2000")
            self.start_agent(
                name, f"--root {name} --allow-net 127.0.0.1/32 --allow-net 10.0.0.0/14 --ports {free_port()}"
            )
        for shard in range(3):
            self.write(f"hq/samples/shard-{shard}.tar", os.urandom(200_000))
        self.wait_for_agents()
        self.tenant_context = self.dir / TENANT_CONTEXT

    def show(self, id: str) -> Any:
        """A task as the command line sees it."""
        return json.loads(self.as_tenant(f"show {id} --json"))

    def labelled(self, kind: str, label: str) -> list[str]:
        return self.as_tenant(f"list {kind}s --label {label} -q").split()

    def files(self, directory: str | Path) -> dict[str, bytes]:
        root = self.dir / directory
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def start_broker_again(self) -> None:
        def answers() -> bool:
            return self.start(self.broker_host, f"spanlease --context {TENANT_CONTEXT} list -q").wait() == 0

        self.broker.start()
        wait_for("the broker", answers)
