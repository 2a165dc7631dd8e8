"""What the soak runs on: three sites in the lab, each process with a clock that can be set wrong."""

import json
import random
import threading
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from tools.rig import ADMIN_CONTEXT, TENANT_CONTEXT, Lab, Replicated

SITES = {"hq": 1, "aidc": 2, "edge": 3}
LINKS = {"north": ("hq", "aidc"), "south": ("hq", "aidc"), "east": ("edge", "aidc"), "west": ("edge", "hq")}
LINK_BPS, BASE_BPS = 40 * 10**6, 4 * 10**6
DATASETS = 6


def write_datasets(root: Path, rng: random.Random) -> None:
    """From a few small files to hundreds, and from no large file to one that is secured on its way."""
    for number in range(DATASETS):
        sizes = [round(rng.expovariate(1 / 8000)) for _ in range(3 + 12 * number**2)]
        for index, size in enumerate([*sizes, 70 << 20 if number == DATASETS - 1 else number << 21]):
            path = root / f"sets/{number}/{index % 7}/{index}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(rng.randbytes(size))


class SoakCluster(Replicated):
    """The second broker and the agents of hq and edge may be killed. The others live on, to show their memory."""

    def __init__(self, stack: ExitStack, directory: Path, rng: random.Random) -> None:
        super().__init__(stack, directory)
        self.agent_kills = 0
        for name in ("broker0", "broker1"):
            self.add_broker(self._own_clock(name))
        self._start_lab()
        self.as_admin("tariff set default --currency EUR --per-tb 90000 --per-gbps-hour 9000")
        self.as_admin("tenant create acme")
        self.operator, self.tenant = self.client(ADMIN_CONTEXT), self.client(TENANT_CONTEXT)
        for site, host in SITES.items():
            write_datasets(self.root(site), rng)
            self.invite(site, site)
            inside, outside = self.address(host), self.address(100 + host)
            flags = f"--root {self.root(site)} --bind {inside} --advertise {outside} --allow-net {inside}/32"
            self.start_agent(site, flags, env=self._own_clock(site))
        self.wait_for_agents()

    def note(self, text: str) -> None:
        with (self.dir / "faults.log").open("a") as log:
            print(datetime.now(timezone.utc).isoformat(), text, file=log)

    def timeline(self, task: dict[str, Any]) -> list[str]:
        """A task's events among the faults of its time, each line led by its time of day."""
        rows = self.sql(f"SELECT body FROM events WHERE task_id = '{task['id']}' ORDER BY id")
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

    def _start_lab(self) -> None:
        terms = {"capacity_bps": LINK_BPS, "base_rate_bps": BASE_BPS, "delay_us": 3000, "controller": "lab"}
        links = [{"name": name, "between": ends} | terms for name, ends in LINKS.items()]
        topology = {"sites": [{"name": site} for site in SITES], "links": links}
        address, ports = self.address, {"first_port": 4433, "last_port": 4532}
        gateways = [{"site": it, "inside": address(n), "outside": address(100 + n)} | ports for it, n in SITES.items()]
        self.lab = Lab(self, {"topology": topology, "attachment": {"loopback": gateways}})
        self.lab.register_controller()
        self.client(ADMIN_CONTEXT).call("PUT", "/topology", topology)
