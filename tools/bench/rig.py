"""Hosts in network namespaces, joined by the lab's links, with a broker, and an agent on each."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
BINARY = str(Path(os.environ.get("SPANLEASE", "target/release/spanlease")).resolve())
NOTIFY = "127.0.0.1:4400"
PATIENCE_S = 300


@dataclass(frozen=True)
class Link:
    """Link N joins 10.77.N.1 on the first of its hosts to 10.77.N.2 on the second."""

    mbit: int
    rtt_ms: float
    loss: float = 0.0
    shared: bool = False
    between: tuple[str, str] = ("a", "b")


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.005)
    return value


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_memory_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


class Rig:
    """The broker and the source are on host a. Host b reaches the broker over the first emulated link."""

    broker_address = "10.77.1.1"

    def __init__(self, stack: ExitStack, data: Path, links: list[Link]) -> None:
        # Being terminated then removes the namespaces and their processes, as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.stack, self.data, self.links = stack, data, links
        self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spanlease-bench-")))
        self.out = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=data.parent)))
        self.sites = sorted({site for link in links for site in link.between})
        self.hosts: dict[str, str] = {}
        self._make_hosts()
        self._start_lab()
        self.agents = self._start_spanlease()

    def _make_hosts(self) -> None:
        for site in self.sites:
            self.add_host(site)

    def add_host(self, host: str) -> None:
        namespace = self.hosts[host] = f"spanlease-bench-{os.getpid()}-{host}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self.stack.callback(subprocess.run, ["ip", "netns", "del", namespace], check=True)
        self.run(host, "ip link set lo up")
        # The TCP peers get the buffers of a tuned data transfer node, and BBR.
        buffers = [f"net.ipv4.tcp_{way}mem=4096 131072 134217728" for way in "rw"]
        self.run(host, "sysctl -qw net.ipv4.tcp_no_metrics_save=1", *buffers)

    def agent_flags(self, site: str) -> str:
        return f"--notify-listen {NOTIFY} --notify-key-file notify.key"

    def command(self, host: str, line: str, *more: str) -> list[str]:
        words = [BINARY if word == "spanlease" else word for word in line.split()]
        return ["ip", "netns", "exec", self.hosts[host], *words, *more]

    def run(self, host: str, line: str, *more: str) -> str:
        command = self.command(host, line, *more)
        done = subprocess.run(command, cwd=self.dir, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"`{line}` failed with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def start(self, host: str, line: str, *more: str) -> "subprocess.Popen[str]":
        """The process is stopped with the rig, if it has not ended by then."""
        with (self.dir / "log").open("a") as log:
            command = self.command(host, line, *more)
            process = subprocess.Popen(command, cwd=self.dir, stdout=subprocess.PIPE, stderr=log, text=True)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        return process

    def wait_for_port(self, host: str, port: int) -> None:
        wait_for(f"port {port}", lambda: self.run(host, f"ss -Hltn sport = :{port}"))

    def _start_lab(self) -> None:
        secret, key = f"whsec_{base64.b64encode(os.urandom(32)).decode()}", os.urandom(32).hex()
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
            "secret": secret,
            "notify": [key, dict.fromkeys(self.sites, NOTIFY)],
        }
        for name, text in [("lab.json", json.dumps(config)), ("lab.secret", secret), ("notify.key", key)]:
            (self.dir / name).write_text(text)
        # The lab stands for hardware, so it must not wait for the processor behind the programs under test.
        self.start("a", "nice -n -10 spanlease lab run --dir .")
        wait_for("the lab", (self.dir / "lab.sock").exists)
        console = self.stack.enter_context(socket.socket(socket.AF_UNIX))
        wait_for("the lab", lambda: console.connect_ex(str(self.dir / "lab.sock")) == 0)
        self.console = self.stack.enter_context(console.makefile("rw"))
        for n, link in enumerate(self.links, 1):
            for host, own, other in [(link.between[0], 1, 2), (link.between[1], 2, 1)]:
                self.run(host, f"ip addr add 10.77.{n}.{own}/24 dev link{n}")
                self.run(host, f"ip link set link{n} txqueuelen 10000 up")
                self.run(host, f"ip route add 10.77.{n}.{other}/32 dev link{n} congctl bbr")
            self.change(n, loss=link.loss)

    def _start_spanlease(self) -> list[int]:
        serve = f"spanlease server --dir broker --listen {self.broker_address}:7443"
        self.broker = self.start("a", f"env -u DATABASE_URL {serve}")
        wait_for("the broker", (self.dir / "broker/admin.context").exists)
        self.admin(f"controller register lab --url {self.lab('status')['controller_url']} --secret-file lab.secret")
        self.apply([link.mbit for link in self.links])
        self.admin("tenant create acme")
        agents = []
        for host in self.sites:
            self.admin(f"agent invite {host} --site {host} --tenant acme")
            flags = f"--root {self.data if host == 'a' else self.out} {self.agent_flags(host)}"
            agents.append(self.start(host, f"spanlease agent run --dir {host} --invite {host}.invite {flags}").pid)
        wait_for("the agents", lambda: all(it["online"] for it in json.loads(self.admin("endpoint list --json"))))
        return agents

    def admin(self, line: str) -> str:
        return self.run("a", f"spanlease --context broker/admin.context {line}")

    def apply(self, capacities: list[int]) -> None:
        """Tells the broker how many Mbit/s it may book on each link."""
        text = "".join(f'[[site]]\nname = "{site}"\n' for site in self.sites)
        for n, (link, mbit) in enumerate(zip(self.links, capacities, strict=True), 1):
            text += f'[[link]]\nname = "link{n}"\nbetween = {json.dumps(link.between)}\ncapacity = "{mbit}Mbit/s"\n'
            text += f'delay = "{link.rtt_ms / 2}ms"\naddresses = ["10.77.{n}.1", "10.77.{n}.2"]\n'
            text += "shared = true\n" if link.shared else 'controller = "lab"\n'
        (self.dir / "wan.toml").write_text(text)
        self.admin("topology apply wan.toml")

    def lab(self, order: object) -> Any:
        print(json.dumps(order), file=self.console, flush=True)
        return json.loads(self.console.readline())["Ok"]

    def change(self, link: int, **change: object) -> None:
        self.lab({"link": [f"link{link}", change]})

    def traffic(self) -> dict[str, int]:
        """The first link's counters, from a to b."""
        return dict(self.lab("status")["links"][0]["forward"])

    def timed(self, name: str, copy: Callable[[], object]) -> float:
        """Mbit/s of payload for one whole copy of a dataset into `out`, which is then compared and removed."""
        started = time.monotonic()
        copy()
        took = time.monotonic() - started
        subprocess.run(["cmp", self.data / name / "file", self.out / name / "file"], check=True)
        shutil.rmtree(self.out / name)
        return (self.data / name / "file").stat().st_size * 8e-6 / took

    def copy(self, name: str) -> float:
        line = f"spanlease --context acme.context copy a:/{name} b:/{name} --within 1h --wait -q"
        rate = self.timed(name, lambda: self.run("a", line))
        wait_for("the release", lambda: not self.lab("status")["allocations"])
        return rate

    @contextmanager
    def flowing(self, name: str, flags: str = "") -> Iterator[Callable[[], int]]:
        """Starts a transfer and later cancels it. Yields a reading of the bytes delivered in order so far."""
        task = self.run("a", f"spanlease --context acme.context copy a:/{name} b:/{name} {flags} -q").strip()
        first = wait_for("the first byte", lambda: next(self.out.glob(f"{name}/.spanlease-*/*/*.1"), None))
        with first.open() as staged:
            yield lambda: os.fstat(staged.fileno()).st_size
        self.cancel(task, name)

    def cancel(self, task: str, name: str) -> None:
        self.admin(f"cancel {task}")
        self.admin(f"events {task} --follow")
        wait_for("the clean-up", lambda: not any((self.out / name).iterdir()))


@contextmanager
def rig(data: Path, *links: Link) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(stack, data, list(links))
