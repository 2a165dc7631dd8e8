"""What the soak runs on: three sites in the lab, each process with a clock that can be set wrong."""

import base64
import json
import os
import random
import socket
import threading
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from tools.bench.replicated import Replicated
from tools.bench.rig import wait_for

SITES = {"hq": 1, "aidc": 2, "edge": 3}
LINKS = {"north": ("hq", "aidc"), "south": ("hq", "aidc"), "east": ("edge", "aidc"), "west": ("edge", "hq")}
LINK_BPS, BASE_BPS = 40 * 10**6, 4 * 10**6
DATASETS = 6


def write_datasets(root: Path, chance: random.Random) -> None:
    """From a few small files to hundreds, and from no large file to one that is secured on its way."""
    for number in range(DATASETS):
        sizes = [round(chance.expovariate(1 / 8000)) for _ in range(3 + 12 * number**2)]
        for index, size in enumerate([*sizes, 70 << 20 if number == DATASETS - 1 else number << 21]):
            path = root / f"sets/{number}/{index % 7}/{index}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(chance.randbytes(size))


class World:
    """The second broker and the agents of hq and edge may be killed. The others live on, to show their memory."""

    def __init__(self, stack: ExitStack, directory: Path, chance: random.Random) -> None:
        self.dir, self.cluster = directory, Replicated(stack, directory)
        self.agent_kills, self.console_lock = 0, threading.Lock()
        for name in ("broker0", "broker1"):
            self.cluster.add_broker(self._own_clock(name))
        self._start_lab(stack)
        self.cluster.admin("tariff set default --currency EUR --per-tb 90000 --per-gbps-hour 9000")
        self.cluster.admin("tenant create acme")
        self.operator, self.tenant = self.cluster.client("broker0/admin.context"), self.cluster.client("acme.context")
        self.agents = {}
        for site, host in SITES.items():
            write_datasets(self.root(site), chance)
            self.cluster.admin(f"agent invite {site} --site {site} --tenant acme")
            inside, outside = self.cluster.address(host), self.cluster.address(100 + host)
            line = f"spanlease agent run --dir {site} --invite {site}.invite --root {self.root(site)} --bind {inside}"
            line += f" --advertise {outside} --allow-net {inside}/32"
            self.agents[site] = self.cluster.start(site, line, self._own_clock(site))
        wait_for("the agents", lambda: all(it["online"] for it in self.tenant.items("/endpoints")))

    def note(self, text: str) -> None:
        with (self.dir / "faults.log").open("a") as log:
            print(datetime.now(timezone.utc).isoformat(), text, file=log)

    def story(self, task: dict[str, Any]) -> list[str]:
        """A task's events among the faults of its time, each line led by its time of day."""
        rows = self.cluster.sql(f"SELECT body FROM events WHERE task_id = '{task['id']}' ORDER BY id")
        lines = [(event["at"], event["message"]) for event in map(json.loads, rows.splitlines())]
        for line in (self.dir / "faults.log").read_text().splitlines():
            at, _, fault = line.partition(" ")
            if task["created_at"] <= at <= task["finished_at"]:
                lines.append((at, f"({fault})"))
        return [f"{at[11:21]} {text}" for at, text in sorted(lines, key=lambda line: line[0])]

    def root(self, site: str) -> Path:
        return self.dir / f"{site}.root"

    def _own_clock(self, name: str) -> dict[str, str]:
        self.skew(name, 0)
        return {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self.dir / f"{name}.clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_DISABLE_SHM": "1",
            "FAKE_UTIME": "0",
            "NO_FAKE_STAT": "1",
        }

    def skew(self, name: str, seconds: int) -> None:
        staged = self.dir / f"{threading.get_ident()}.clock"
        staged.write_text(f"{seconds:+d}")
        staged.replace(self.dir / f"{name}.clock")
        self.note(f"the clock of {name} is off by {seconds} s")

    def _start_lab(self, stack: ExitStack) -> None:
        terms = {"capacity_bps": LINK_BPS, "base_rate_bps": BASE_BPS, "delay_us": 3000, "controller": "lab"}
        links = [{"name": name, "between": ends} | terms for name, ends in LINKS.items()]
        topology = {"sites": [{"name": site} for site in SITES], "links": links}
        address, ports = self.cluster.address, {"first_port": 4433, "last_port": 4532}
        gateways = [{"site": it, "inside": address(n), "outside": address(100 + n)} | ports for it, n in SITES.items()]
        secret = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
        config = {"topology": topology, "attachment": {"loopback": gateways}, "secret": secret}
        (self.dir / "lab.json").write_text(json.dumps(config))
        (self.dir / "lab.secret").write_text(secret)
        self.cluster.start("lab", "spanlease lab run --dir .")
        console = stack.enter_context(socket.socket(socket.AF_UNIX))
        wait_for("the lab", lambda: console.connect_ex(str(self.dir / "lab.sock")) == 0)
        self.console = stack.enter_context(console.makefile("rw"))
        url = self.lab("status")["controller_url"]
        self.cluster.admin(f"controller register lab --url {url} --secret-file lab.secret")
        self.cluster.client("broker0/admin.context").call("PUT", "/topology", topology)

    def lab(self, order: object) -> Any:
        with self.console_lock:
            print(json.dumps(order), file=self.console, flush=True)
            return json.loads(self.console.readline())["Ok"]
