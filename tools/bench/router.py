"""Booked traffic against a flood, through three Linux routers under `spanlease controller linux`.

    a --lan-- ra --west-- metro --east-- rb --lan-- b
               `----------direct---------'

Ordinary routing takes `direct`, except to the crowded address, so booked traffic is on `east` only if it was steered.
Run as a module, with ADDRESS PORT DSCP MBIT, this sends paced UDP.
"""

import json
import os
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tools.rig import ADMIN_CONTEXT, Cluster, from_now, new_secret, running, signature

from .table import Row

LINK_MBIT, BOOKED_MBIT, FLOOD_MBIT = 100, 60, 200
SETTLE_S, MEASURE_S, LONGEST_S = 2, 5, 60
PACKET_BYTES, HEADER_BYTES = 1500, 28
TARGET, CROWDED = "10.2.0.2", "10.2.0.99"
CONTROLLER = "http://127.0.0.1:7500/"
HOPS = [("west", "a", "metro"), ("east", "metro", "b")]


class Routed(Cluster):
    """The broker and the controller are on host a. Host b reaches the broker over a line of its own."""

    broker_host = "a"

    def __init__(self, stack: ExitStack, data: Path) -> None:
        super().__init__(stack)
        self.data, self.out, self.secret = data, self.temporary_directory(data.parent), new_secret()
        for host in ["a", "ra", "metro", "rb", "b"]:
            self.add_host(host)
            filters = [f"net.ipv4.conf.{which}.rp_filter=0" for which in ["all", "default"]]
            self.run(host, "sysctl -qw net.ipv4.ip_forward=1", *filters)
        self._wire()
        self.start_broker("--listen 10.9.0.1:7443")
        self._start_controller()

    def _wire(self) -> None:
        for first, second, device, network in [
            ("ra", "a", "lan", "10.1.0"),
            ("rb", "b", "lan", "10.2.0"),
            ("ra", "metro", "west", "10.77.1"),
            ("metro", "rb", "east", "10.77.2"),
            ("ra", "rb", "direct", "10.77.3"),
            ("a", "b", "noc", "10.9.0"),
        ]:
            self.run(first, f"ip link add {device} type veth peer name {device} netns {self.hosts[second]}")
            for number, host in enumerate([first, second], 1):
                self.run(host, f"ip addr add {network}.{number}/24 dev {device}")
                # Without segmentation offload, the routers see packets as a wire would bring them.
                self.run(host, f"ip link set {device} gso_max_segs 1 up")
        self.run("b", f"ip addr add {CROWDED}/24 dev lan")
        for host, route in [
            ("a", "default via 10.1.0.1"),
            ("b", "default via 10.2.0.1"),
            ("ra", "10.2.0.0/24 via 10.77.3.2"),
            ("rb", "10.1.0.0/24 via 10.77.3.1"),
            ("ra", f"{CROWDED} via 10.77.1.2"),
            ("metro", f"{CROWDED} via 10.77.2.2"),
        ]:
            self.run(host, f"ip route add {route}")

    def _start_controller(self) -> None:
        pin = self.context(ADMIN_CONTEXT)["pin"]
        text = f'version = 1\nsecret_file = "carrier.secret"\nstate_dir = "state"\nbroker_pin = "{pin}"\n'
        for site, host, links in [
            ("a", "ra", {"west": "10.77.1.2"}),
            ("metro", "metro", {"west": "10.77.1.1", "east": "10.77.2.2"}),
            ("b", "rb", {"east": "10.77.2.1"}),
        ]:
            text += f'[[router]]\nsite = "{site}"\nnetns = "{self.hosts[host]}"\n'
            for link, next_hop in links.items():
                text += f'[[router.link]]\nname = "{link}"\ndevice = "{link}"\nnext_hops = ["{next_hop}"]\n'
                text += f'capacity = "{LINK_MBIT}Mbit/s"\n'
        for number in [1, 2]:
            text += f'[[agent]]\nnotify = "10.9.0.{number}:4400"\nkey_file = "notify.key"\n'
            text += f'addresses = ["10.{number}.0.2"]\n'
        (self.dir / "routers.toml").write_text(text)
        (self.dir / "carrier.secret").write_text(self.secret)
        (self.dir / "notify.key").write_text(os.urandom(32).hex())
        self.serve("controller", "a", "spanlease controller linux --config routers.toml")
        self.wait_for_port("a", 7500)

    def enrol(self) -> None:
        """Puts the controller's links at the broker's disposal, and starts the agents."""
        text = "".join(f'[[site]]\nname = "{site}"\n' for site in ["a", "metro", "b"])
        for link, start, end in HOPS:
            text += f'[[link]]\nname = "{link}"\nbetween = ["{start}", "{end}"]\ncapacity = "{LINK_MBIT}Mbit/s"\n'
            text += 'delay = "1ms"\ncontroller = "carrier"\n'
        self.as_admin(f"controller register carrier --url {CONTROLLER} --secret-file carrier.secret")
        self.apply_topology(text)
        self.as_admin("tenant create acme")
        for number, (host, root) in enumerate([("a", self.data), ("b", self.out)], 1):
            self.invite(host, host)
            flags = f"--advertise 10.{number}.0.2 --notify-listen 10.9.0.{number}:4400 --notify-key-file notify.key"
            self.start_agent(host, f"--root {root} {flags}", host)
        self.wait_for_agents()

    def set_prefixes(self, name: uuid.UUID, sequence: int, mbit: int) -> None:
        """Makes the call that the broker makes for a reservation of the two sites' prefixes and DSCP 26."""
        allocation = {
            "id": str(name),
            "epoch": 1,
            "sequence": sequence,
            "tenant_number": 1,
            "hops": [{"link": link, "from": start, "to": end} for link, start, end in HOPS],
            "steering": None,
            "prefixes": {"source": ["10.1.0.0/24"], "destination": ["10.2.0.0/24"], "dscp": 26, "preference": 0},
            "forward_bps": mbit * 10**6,
            "reverse_bps": mbit * 10**6,
            "until": from_now(300),
        }
        callbacks = "https://10.9.0.1:7443/v1/controllers/carrier/callbacks"
        body = json.dumps({"type": "allocation.set", "allocation": allocation, "callback_url": callbacks})
        headers = " ".join(f"-H {key}:{value}" for key, value in signature(self.secret, body).items())
        answer = self.run("a", f"curl -sS --fail-with-body --noproxy * {headers} {CONTROLLER} -d", body)
        if json.loads(answer)["status"] != "confirmed":
            raise RuntimeError(f"the controller answered {answer}")

    @contextmanager
    def sending(self, address: str, port: int, dscp: int, mbit: int) -> Iterator[None]:
        python = ["env", f"PYTHONPATH={Path(__file__).parents[2]}", sys.executable, "-B", "-m", __name__]
        sender = self.start("a", "", *python, address, str(port), str(dscp), str(mbit))
        yield
        sender.terminate()
        sender.wait()

    def meter(self, traffic: str) -> Callable[[], float]:
        """Each call gives the IP-level Mbit/s of this traffic that arrives by `east`, once it has settled."""
        table = f"ip meter{uuid.uuid4().hex}"
        chain = f"add chain {table} arriving {{ type filter hook prerouting priority 0 ; }}"
        self.run("rb", f"nft add table {table} ; {chain} ; add rule {table} arriving iifname east {traffic} counter")

        def read() -> tuple[float, int]:
            """A reading that took long has no exact time, so it is taken again."""
            readings = []
            for _ in range(5):
                began, listing, ended = time.monotonic(), self.run("rb", f"nft list table {table}"), time.monotonic()
                readings.append((ended - began, ended, int(listing.split(" bytes ")[1].split()[0])))
            return min(readings)[1:]

        def measure() -> float:
            time.sleep(SETTLE_S)
            began, before = read()
            time.sleep(MEASURE_S)
            ended, after = read()
            return (after - before) * 8e-6 / (ended - began)

        return measure


def router(data: Path) -> Iterator[Row]:
    with running(Routed, data) as wan:
        name = uuid.uuid4()
        roce = wan.meter("udp dport 4791")
        with wan.sending(CROWDED, 9, 0, FLOOD_MBIT):
            with wan.sending(CROWDED, 4791, 26, BOOKED_MBIT):
                unbooked = 100 * roce() / BOOKED_MBIT
            wan.set_prefixes(name, 1, BOOKED_MBIT)
            with wan.sending(TARGET, 4791, 26, BOOKED_MBIT):
                booked = 100 * roce() / BOOKED_MBIT
        wan.set_prefixes(name, 2, 0)

        wan.enrol()
        lanes = wan.meter(f"ip daddr {TARGET} ip protocol udp")
        wan.as_tenant(f"copy a:/500M b:/500M --max-rate {BOOKED_MBIT}Mbit/s -q")
        alone = 100 * lanes() / BOOKED_MBIT
        with wan.sending(CROWDED, 9, 0, FLOOD_MBIT):
            flooded = 100 * lanes() / BOOKED_MBIT
    yield Row(
        f"Linux routers: a transfer booked at {BOOKED_MBIT} of {LINK_MBIT} Mbit/s, against {FLOOD_MBIT} Mbit/s of UDP",
        f"{flooded:.1f}% of its rate, on the planned path",
        f"{alone:.1f}% with no flood",
        "95%",
        flooded >= 95,
    )
    yield Row(
        "The same for UDP 4791 between booked prefixes",
        f"{booked:.1f}% of its rate, on the planned path",
        f"{unbooked:.0f}% unbooked",
        "95%",
        booked >= 95,
    )


def send_udp(address: str, port: int, dscp: int, mbit: int) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)
        payload, gap = bytes(PACKET_BYTES - HEADER_BYTES), PACKET_BYTES * 8e-6 / mbit
        started = due = time.monotonic()
        while (now := time.monotonic()) < started + LONGEST_S:
            while due < now:
                sock.sendto(payload, (address, port))
                due += gap
            time.sleep(0.001)


if __name__ == "__main__":
    send_udp(sys.argv[1], *map(int, sys.argv[2:]))
