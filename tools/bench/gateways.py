"""One large file between two endpoints that have two gateways each."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tools.rig import Link, Veth, running

from .files import write_large_file
from .table import Row

RUNS, MBIT = 3, 400
HOSTS = {"a": 1, "b": 2, "a2": 3, "b2": 4}


class Gateways(Veth):
    """Four hosts on one bridge. A token bucket caps what each sends, and each pair's hosts share a file system."""

    def _make_hosts(self) -> None:
        for host in [*HOSTS, "switch"]:
            self.add_host(host)

    def _connect(self) -> None:
        self.run("switch", "ip link add lan up type bridge")
        for host, number in HOSTS.items():
            self.run(host, f"ip link add link1 type veth peer name to{number} netns {self.hosts['switch']}")
            self.run("switch", f"ip link set to{number} master lan up")
            self.run(host, f"ip addr add 10.77.1.{number}/24 dev link1")
            self.run(host, "ip link set link1 up")
            self.run(host, f"tc qdisc add dev link1 root tbf rate {MBIT}mbit burst 256kb latency 20ms")

    def _start_agents(self) -> None:
        for host in HOSTS:
            site = host[0]
            self.invite(host, site, endpoint=site)
            self.start_agent(host, f"--root {self.data if site == 'a' else self.out}", host)

    def copy_with(self, name: str, flags: str) -> float:
        return self.timed(name, lambda: self.as_tenant(f"copy a:/{name} b:/{name} {flags} --wait -q"))


def gateways(data: Path) -> Iterator[Row]:
    write_large_file(data / "striped" / "file", 600)
    with running(Gateways, data, Link(2 * MBIT, 0)) as wan:
        alone = f"--max-pairs 1 --max-rate {MBIT}Mbit/s"
        runs = [(wan.copy_with("striped", ""), wan.copy_with("striped", alone)) for _ in range(RUNS)]
    both, one = (median(column) for column in zip(*runs, strict=True))
    case = f"One file of 600 MiB over two gateways at each end, each capped at {MBIT} Mbit/s"
    yield Row(
        case, f"{both:.0f} Mbit/s, {both / one:.2f}x one", f"one pair {one:.0f} Mbit/s", "1.8x", both >= 1.8 * one
    )
