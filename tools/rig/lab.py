"""Runs `spanlease lab`, the emulated WAN, and controls it over its socket."""

import json
import socket
import threading
from typing import Any

from .api import Json, new_secret
from .checks import wait_for
from .cluster import Cluster


class Lab:
    def __init__(self, cluster: Cluster, config: Json, wrapper: str = "") -> None:
        self.cluster, self.lock, secret = cluster, threading.Lock(), new_secret()
        cluster.write("lab.json", json.dumps(config | {"secret": secret}))
        cluster.write("lab.secret", secret)
        cluster.serve("lab", cluster.broker_host, f"{wrapper} spanlease lab run --dir .")
        control = cluster.stack.enter_context(socket.socket(socket.AF_UNIX))
        wait_for("the lab", lambda: control.connect_ex(str(cluster.dir / "lab.sock")) == 0)
        self.control = cluster.stack.enter_context(control.makefile("rw"))

    def register_controller(self) -> None:
        url = self.status()["controller_url"]
        self.cluster.as_admin(f"controller register lab --url {url} --secret-file lab.secret")

    def send(self, command: object) -> Any:
        """Returns the status after the command."""
        with self.lock:
            print(json.dumps(command), file=self.control, flush=True)
            return json.loads(self.control.readline())["Ok"]

    def status(self) -> Any:
        return self.send("status")

    def change(self, link: str, **change: object) -> Any:
        return self.send({"link": [link, change]})

    def wait_for_release(self) -> None:
        wait_for("the release", lambda: not self.status()["allocations"])
