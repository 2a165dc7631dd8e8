"""Hosts in network namespaces, joined by the lab's links, with a broker, and an agent on each."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .api import PORT
from .checks import wait_for
from .cluster import Cluster
from .lab import Lab

NOTIFY = "127.0.0.1:4400"


@dataclass(frozen=True)
class Link:
    """Link N joins 10.77.N.1 on the first of its hosts to 10.77.N.2 on the second."""

    mbit: int
    rtt_ms: float
    loss: float = 0.0
    shared: bool = False
    between: tuple[str, str] = ("a", "b")


class Wan(Cluster):
    """The broker and the source, `data`, are on host a. The other agents write to `out`.

    Host b reaches the broker over the first emulated link.
    """

    broker_host, broker_address = "a", "10.77.1.1"

    def __init__(
        self,
        stack: ExitStack,
        data: Path,
        *links: Link,
        out: Path | None = None,
        flags: str = "",
        env: Mapping[str, str] = {},
    ) -> None:
        """`flags` and `env` are for every agent."""
        super().__init__(stack)
        self.data, self.out, self.links = data, out or self.temporary_directory(data.parent), links
        self.flags, self.env = flags, env
        self.sites = sorted({site for link in links for site in link.between})
        self._make_hosts()
        self._connect()
        self.start_broker(f"--listen {self.broker_address}:{PORT}")
        self._describe_links()
        self.as_admin("tenant create acme")
        self._start_agents()
        self.wait_for_agents()

    def _describe_links(self) -> None:
        self.lab.register_controller()
        self.set_capacities([link.mbit for link in self.links])

    def _start_agents(self) -> None:
        for site in self.sites:
            self.invite(site, site)
            root = self.data if site == "a" else self.out
            self.start_agent(site, f"--root {root} {self._agent_flags(site)} {self.flags}", site, self.env)

    def _make_hosts(self) -> None:
        for site in self.sites:
            self.add_host(site)

    def add_host(self, host: str) -> None:
        super().add_host(host)
        # The TCP peers get the buffers of a tuned data transfer node, and BBR.
        buffers = [f"net.ipv4.tcp_{way}mem=4096 131072 134217728" for way in "rw"]
        self.run(host, "sysctl -qw net.ipv4.tcp_no_metrics_save=1", *buffers)

    def _agent_flags(self, site: str) -> str:
        return f"--notify-listen {NOTIFY} --notify-key-file notify.key"

    def _connect(self) -> None:
        self.write("notify.key", key := os.urandom(32).hex())
        links = [
            {
                "name": f"link{n}",
                "between": link.between,
                "capacity_bps": link.mbit * 10**6,
                "base_rate_bps": link.mbit * 10**6,
                "delay_us": int(link.rtt_ms * 500),
                "controller": None if link.shared else "lab",
            }
            for n, link in enumerate(self.links, 1)
        ]
        config = {
            "topology": {"sites": [{"name": site} for site in self.sites], "links": links},
            "attachment": {"namespaces": {site: self.hosts[site] for site in self.sites}},
            "notify": [key, dict.fromkeys(self.sites, NOTIFY)],
        }
        # The lab stands for hardware, so it must not wait for the processor behind the programs under test.
        self.lab = Lab(self, config, wrapper="nice -n -10")
        for n, link in enumerate(self.links, 1):
            for host, own, other in [(link.between[0], 1, 2), (link.between[1], 2, 1)]:
                self.run(host, f"ip addr add 10.77.{n}.{own}/24 dev link{n}")
                self.run(host, f"ip link set link{n} txqueuelen 10000 up")
                self.run(host, f"ip route add 10.77.{n}.{other}/32 dev link{n} congctl bbr")
            self.change(n, loss=link.loss)

    def set_capacities(self, capacities: list[int], controller: str | None = "lab") -> None:
        """Tells the broker how many Mbit/s it may book on each link."""
        text = "".join(f'[[site]]\nname = "{site}"\n' for site in self.sites)
        for n, (link, mbit) in enumerate(zip(self.links, capacities, strict=True), 1):
            text += f'[[link]]\nname = "link{n}"\nbetween = {json.dumps(link.between)}\ncapacity = "{mbit}Mbit/s"\n'
            text += f'delay = "{link.rtt_ms / 2}ms"\naddresses = ["10.77.{n}.1", "10.77.{n}.2"]\n'
            text += "shared = true\n" if link.shared else f'controller = "{controller}"\n' if controller else ""
        self.apply_topology(text)

    def change(self, link: int, **change: object) -> Any:
        return self.lab.change(f"link{link}", **change)

    def traffic(self) -> dict[str, int]:
        """The first link's counters, from a to b."""
        return dict(self.lab.status()["links"][0]["forward"])

    def timed(self, name: str, copy: Callable[[], object]) -> float:
        """Mbit/s of payload for one whole copy of a dataset into `out`, which is then compared and removed."""
        started = time.monotonic()
        copy()
        took = time.monotonic() - started
        subprocess.run(["cmp", self.data / name / "file", self.out / name / "file"], check=True)
        shutil.rmtree(self.out / name)
        return (self.data / name / "file").stat().st_size * 8e-6 / took

    def copy(self, name: str) -> float:
        rate = self.timed(name, lambda: self.as_tenant(f"copy a:/{name} b:/{name} --within 1h --wait -q"))
        self.wait_for_release()
        return rate

    def wait_for_release(self) -> None:
        self.lab.wait_for_release()

    @contextmanager
    def flowing(self, name: str, flags: str = "") -> Iterator[Callable[[], int]]:
        """Starts a transfer and later cancels it. Yields a reading of the bytes delivered in order so far."""
        task = self.as_tenant(f"copy a:/{name} b:/{name} {flags} -q").strip()
        first = wait_for("the first byte", lambda: next(self.out.glob(f"{name}/.spanlease-*/*/*.1"), None))
        with first.open() as staged:
            yield lambda: os.fstat(staged.fileno()).st_size
        self.cancel(task, name)

    def cancel(self, task: str, name: str) -> None:
        self.as_admin(f"cancel {task}")
        self.as_admin(f"events {task} --follow")
        wait_for("the clean-up", lambda: not any((self.out / name).iterdir()))
