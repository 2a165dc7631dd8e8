"""The WAN with a trainer's host behind each gateway.

    a1 --lan-- a ==the lab's links== b --lan-- b1
    10.1.0.2   10.1.0.1       10.2.0.1   10.2.0.2

The gateways do not forward packets, so whatever passes between the hosts was carried by the agents.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .checks import Failed
from .process import TOOLS
from .wan import Link, Wan

TORCH = f"env OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 NO_PROXY=* HF_HUB_OFFLINE=1 {TOOLS}/torch/bin/python -B -u"


class Sites(Wan):
    """Each gateway reaches the broker over a line of its own, so that a cut does not also take the broker away."""

    broker_address = "10.9.0.1"

    def __init__(self, stack: ExitStack, data: Path, *links: Link) -> None:
        super().__init__(stack, data, *links)
        self.on_failure(self._print_state)

    def _print_state(self) -> None:
        # The lab or the broker may be gone.
        with suppress(Failed):
            print(self.run("a", "spanlease lab status --dir ."))
            for reservation in self.as_tenant("list reservations -q").split():
                print(self.as_tenant(f"show {reservation}"), self.as_tenant(f"events {reservation}"))

    def address(self, host: str) -> str:
        """A gateway's or a trainer's address on its LAN."""
        return f"10.{self.sites.index(host[0]) + 1}.0.{1 if host in self.sites else 2}"

    def net(self, site: str) -> str:
        return f"10.{self.sites.index(site) + 1}.0.0/24"

    def _make_hosts(self) -> None:
        super()._make_hosts()
        for site in self.sites:
            trainer = f"{site}1"
            self.add_host(trainer)
            self.run(site, "sysctl -qw net.ipv4.ip_forward=0")
            self.run(site, f"ip link add lan type veth peer name lan netns {self.hosts[trainer]}")
            for host in [site, trainer]:
                self.run(host, f"ip addr add {self.address(host)}/24 dev lan")
                self.run(host, "ip link set lan up")
            for far in set(self.sites) - {site}:
                self.run(trainer, f"ip route add {self.net(far)} via {self.address(site)}")
        for number, site in enumerate(self.sites[1:], 2):
            self.run("a", f"ip link add noc-{site} type veth peer name noc netns {self.hosts[site]}")
            ends = [self.broker_address, f"10.9.0.{number}"]
            for host, device, (own, other) in [("a", f"noc-{site}", ends), (site, "noc", ends[::-1])]:
                self.run(host, f"ip addr add {own} peer {other} dev {device}")
                self.run(host, f"ip link set {device} up")

    def _connect(self) -> None:
        """A path of several links joins the addresses that the agents advertise, so those must lead into the lab."""
        super()._connect()
        for n, link in enumerate(self.links, 1):
            for site, far in [link.between, link.between[::-1]]:
                self.run(site, f"ip route add {self.address(far)} dev link{n} src {self.address(site)} metric {n}")
                self.run(site, f"sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.link{n}.rp_filter=0")

    def _agent_flags(self, site: str) -> str:
        return f"--allow-net {self.net(site)} --allow-net 127.0.0.1/32 --advertise {self.address(site)}"

    def reserve(self, flags: str) -> str:
        """Reserves among all sites, and returns the id once that is in force."""
        return self.as_tenant(f"reserve {' '.join(self.sites)} --for 1h --wait -q {flags}").strip()

    def route(self, reservation: str) -> None:
        self.as_tenant(f"route {reservation} " + " ".join(f"--net {site}={self.net(site)}" for site in self.sites))

    @contextmanager
    def routed(self, congestion_control: str) -> Iterator[None]:
        """Makes gateways a and b plain routers, over the first link."""
        ways = [("a", "b"), ("b", "a")]
        for site, far in ways:
            self.run(site, "sysctl -qw net.ipv4.ip_forward=1")
            self.run(site, f"ip route add {self.net(far)} dev link1")
            route = f"{self.net(far)} via {self.address(site)}"
            self.run(f"{site}1", f"ip route replace {route} congctl {congestion_control}")
        yield
        for site, far in ways:
            self.run(site, "sysctl -qw net.ipv4.ip_forward=0")
            self.run(site, f"ip route del {self.net(far)}")

    def gloo(self, rank: int, size: int, *, loopback: bool = False) -> str:
        """How to start Python as one rank of a job whose rank 0 is on a1."""
        master, device = ("127.0.0.1", "lo") if loopback else (self.address("a1"), "lan")
        meeting = f"MASTER_ADDR={master} MASTER_PORT=29500 GLOO_SOCKET_IFNAME={device}"
        return f"env RANK={rank} WORLD_SIZE={size} {meeting} {TORCH}"
