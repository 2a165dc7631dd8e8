"""The tenant's work: transfers whose copies are compared, and reservations that carry an echoed stream."""

import filecmp
import random
import shutil
import socket
import socketserver
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tools.rig import Json, Refused, from_now

from .cluster import DATASETS, SITES, SoakCluster

ENDS_WITHIN_S = 600


@dataclass
class Records:
    """What the tenant knows by itself, to hold against the broker's account."""

    tasks: dict[str, Json] = field(default_factory=dict)
    cancelled: set[str] = field(default_factory=set)
    # For each transfer that succeeded, the size of its dataset times its destinations.
    copied: dict[str, int] = field(default_factory=dict)
    highest_rates: dict[str, int] = field(default_factory=dict)
    echoed: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                self.request.sendall(data)


def files_in(root: Path) -> set[Path]:
    paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {path for path in paths if not path.parts[0].startswith(".spanlease")}


class Worker:
    """Runs one task after another."""

    def __init__(self, cluster: SoakCluster, records: Records, rng: random.Random) -> None:
        self.cluster, self.records, self.rng, self.api = cluster, records, rng, cluster.tenant

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(self.rng.uniform(0, 4)):
            ends = self.rng.sample(list(SITES), 2)
            (self.transfer if self.rng.random() < 0.75 else self.reservation)(*ends)

    def _maybe_change(self, route: str, changes: list[Json]) -> None:
        """Now and then a task is cancelled, paused or changed. It may have ended by then, or have no room."""
        draw = self.rng.random()
        time.sleep(self.rng.uniform(0, 3))
        try:
            if draw < 0.1:
                self.records.cancelled.add(route.rpartition("/")[2])
                self.api.call("POST", f"{route}/cancel")
            elif draw < 0.2:
                self.api.call("POST", f"{route}/pause")
                time.sleep(self.rng.uniform(0, 4))
                self.api.call("POST", f"{route}/resume")
            elif draw < 0.35:
                self.api.call("PATCH", route, self.rng.choice(changes))
        except Refused as refusal:
            if refusal.code not in ("no_capacity", "wrong_state"):
                raise

    def _await_end(self, route: str) -> Json:
        deadline = time.monotonic() + ENDS_WITHIN_S
        while not (task := self.api.get(route))["finished_at"] and time.monotonic() < deadline:
            time.sleep(0.5)
        self.records.tasks[task["id"]] = task
        return dict(task)

    def transfer(self, source: str, destination: str) -> None:
        dataset = f"sets/{self.rng.choices(range(DATASETS), [*[4] * (DATASETS - 1), 1])[0]}"
        target = f"copies/{uuid.uuid4()}"
        (third,), draw = SITES.keys() - {source, destination}, self.rng.random()
        receivers = [destination, third] if draw < 0.2 else [destination]
        body: Json = {
            "source": {"endpoint": source, "path": f"/{dataset}"},
            "destinations": [{"endpoint": it, "path": f"/{target}"} for it in receivers],
            "via": [third] if draw > 0.9 else [],
            "within_s": self.rng.choice([None, 15, 120, 600]),
            "max_rate_bps": self.rng.choice([None, 20 * 10**6, 8 * 10**6]),
        }
        route = f"/transfers/{self.api.call('POST', '/transfers', body)['id']}"
        self._maybe_change(route, [{"within_s": 60}, {"max_rate_bps": 30 * 10**6}])
        task, original = self._await_end(route), self.cluster.root(source) / dataset
        if task["state"] == "succeeded":
            size = sum((original / path).stat().st_size for path in files_in(original))
            self.records.copied[task["id"]] = size * len(receivers)
        for receiver in receivers:
            self._compare(route, original, self.cluster.root(receiver) / target, is_whole=task["state"] == "succeeded")

    def _compare(self, route: str, original: Path, copy: Path, *, is_whole: bool) -> None:
        if is_whole and files_in(copy) != files_in(original):
            self.records.faults.append(f"{route} succeeded without all its files")
        # What a cancelled transfer has placed must be right too. Its staging is left for the agent to clear.
        for path in files_in(original):
            if (copy / path).exists() and not filecmp.cmp(original / path, copy / path, shallow=False):
                self.records.faults.append(f"{route} has placed a wrong {path}")
        if is_whole:
            for directory in copy.glob("[0-9]"):
                shutil.rmtree(directory)

    def reservation(self, near: str, far: str) -> None:
        body = {
            "endpoints": [near, far],
            "rate_bps": self.rng.choice([2, 10, 30]) * 10**6,
            "start": self.rng.choice([None, None, from_now(12)]),
            "duration_s": self.rng.randint(50, 70),
            "protect": self.rng.random() < 0.4,
        }
        try:
            task = self.api.call("POST", "/reservations", body)
        except Refused as refusal:
            # The start has passed while the brokers were away.
            if refusal.field == "start":
                return
            raise
        route, changed = f"/reservations/{task['id']}", 5 * 10**6
        self.records.highest_rates[task["id"]] = max(task["rate_bps"], changed)
        if task["state"] != "refused":
            self._echo(route, near, far)
            self._maybe_change(route, [{"rate_bps": changed}, {"duration_s": 80}])
        self._await_end(route)

    def _echo(self, route: str, near: str, far: str) -> None:
        """For a few seconds, early enough in the window that no agent's clock has passed its end."""
        began, kills = time.monotonic(), self.cluster.agent_kills
        near_host, far_host = (self.cluster.address(SITES[site]) for site in (near, far))
        with socket.create_server((near_host, 0)) as probe:
            port = probe.getsockname()[1]
        with socketserver.ThreadingTCPServer((far_host, 0), Echo) as server:
            server.daemon_threads, server.timeout = True, 20
            listen = {"endpoint": near, "address": f"{near_host}:{port}"}
            to = {"endpoint": far, "address": f"{far_host}:{server.server_address[1]}"}
            forward = {"listen": listen, "to": to, "allow_from": ["127.0.0.0/8"]}
            service = self.api.call("POST", f"{route}/forwards", forward)["id"]
            while self.api.get(f"{route}/services/{service}")["state"] != "active":
                if time.monotonic() > began + 20:
                    return
                time.sleep(0.3)
            threading.Thread(target=server.handle_request, daemon=True).start()
            try:
                with socket.create_connection((near_host, port), timeout=60) as stream, stream.makefile("rb") as back:
                    while time.monotonic() < began + 22:
                        stream.sendall(block := self.rng.randbytes(20_000))
                        if not block.startswith(answer := back.read(len(block))):
                            self.records.faults.append(f"{route} has echoed other bytes")
                        if len(answer) < len(block):
                            raise ConnectionError("it was closed")
                        self.records.echoed.append(len(block))
                        time.sleep(0.1)
            except OSError as error:
                # The count is odd while an agent is dead.
                if kills == self.cluster.agent_kills and kills % 2 == 0 and time.monotonic() < began + 26:
                    self.records.faults.append(f"{route} lost a connection with no agent killed: {error}")
