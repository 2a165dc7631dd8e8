"""ib_write_bw between two hosts whose gateways have a route. This runs in the guest.

    lan-a --- gateway a ==== north, south ==== gateway b --- lan-b
    10.1.0.2  10.1.0.1                         10.2.0.1      10.2.0.2

Soft-RoCE works only in the first network namespace, so both hosts are interfaces there. Its packets leave by their own.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from tools.rig import ADMIN_CONTEXT, LOCAL, TENANT_CONTEXT, expect, running

from .guest import HOME, Guest, eventually, paused

MODULES = "tun crc32c_generic nf_tables nft_chain_nat nft_redir nft_ct nft_dup_ipv4"
BROKER = "10.77.0.2"
LINKS = {"north": 8, "south": 9}
RTT_MS, LOSS_PERCENT = 20, 1
RUNS, SECONDS = 3, 8
NETS = "--net route-a=10.1.0.0/24 --net route-b=10.2.0.0/24"


def connect(guest: Guest) -> None:
    for n, site in enumerate("ab", 1):
        guest.add_host(site)
        guest.run(LOCAL, f"ip link add lan-{site} mtu 4200 type veth peer name lan mtu 4200 netns {guest.hosts[site]}")
        for host, device, own in [(LOCAL, f"lan-{site}", 2), (site, "lan", 1)]:
            guest.run(host, f"ip addr add 10.{n}.0.{own}/24 dev {device}")
            guest.run(host, f"ip link set {device} up")
        guest.run(LOCAL, f"ip route add 10.{3 - n}.0.2 via 10.{n}.0.1 dev lan-{site}")
        guest.run(LOCAL, f"rdma link add rxe_lan_{site} type rxe netdev lan-{site}")
    for link, n in LINKS.items():
        guest.run("a", f"ip link add {link} mtu 4200 type veth peer name {link} mtu 4200 netns {guest.hosts['b']}")
        for own, site in enumerate("ab", 1):
            guest.run(site, f"ip addr add 10.77.{n}.{own}/24 dev {link}")
            guest.run(site, f"ip link set {link} up")
            # Received on one processor, or netem's delay reorders packets.
            guest.run(site, "sh -c", f"echo 1 > /sys/class/net/{link}/queues/rx-0/rps_cpus")
        impair(guest, link, LOSS_PERCENT)


def impair(guest: Guest, link: str, loss: int) -> None:
    for site in "ab":
        guest.run(site, f"tc qdisc replace dev {link} root netem delay {RTT_MS / 2}ms loss {loss}% limit 100000")


def start_write_bw(guest: Guest) -> "subprocess.Popen[str]":
    line = f"ib_write_bw -x 1 -q 1 -D {SECONDS} -f 1 --report_gbits --output=bandwidth"
    eventually("the last ib_write_bw to end", lambda: " pid " not in guest.run(LOCAL, "rdma resource show qp"))
    guest.serve("ib_write_bw", LOCAL, f"{line} -d rxe_lan_b")
    eventually("ib_write_bw", lambda: guest.listens(LOCAL, 18515))
    # It polls without a pause, and belongs on another host.
    return guest.start(LOCAL, f"chrt --idle 0 {line} -d rxe_lan_a 127.0.0.1")


def rate(client: "subprocess.Popen[str]") -> float:
    """In MB/s. ib_write_bw fails if its queue pair breaks."""
    printed = client.communicate(timeout=120)[0]
    expect(client.returncode == 0, f"ib_write_bw has failed: {printed}")
    return float(printed) * 125


def sent_bytes(guest: Guest) -> dict[str, int]:
    return {link: int(guest.run("b", f"cat /sys/class/net/{link}/statistics/rx_bytes")) for link in LINKS}


def directly(guest: Guest) -> dict[str, float]:
    """With no loss, the queue pair's own window is the limit, which no route can raise."""
    for n, site in enumerate("ab", 1):
        guest.run(site, "sysctl -qw net.ipv4.ip_forward=1")
        guest.run(site, f"ip route add 10.{3 - n}.0.0/24 via 10.77.{LINKS['north']}.{3 - n}")
    with paused(guest.broker.child.pid):
        found = {"direct": median(rate(start_write_bw(guest)) for _ in range(RUNS))}
        impair(guest, "north", 0)
        found["lossless"] = rate(start_write_bw(guest))
        impair(guest, "north", LOSS_PERCENT)
    for n, site in enumerate("ab", 1):
        guest.run(site, "sysctl -qw net.ipv4.ip_forward=0")
        guest.run(site, f"ip route del 10.{3 - n}.0.0/24")
    return found


def start_route(guest: Guest) -> None:
    topology = 'site = [{ name = "a" }, { name = "b" }]\n'
    for link, n in LINKS.items():
        topology += f'[[link]]\nname = "{link}"\nbetween = ["a", "b"]\ncapacity = "1Gbit/s"\n'
        topology += f'delay = "{RTT_MS / 2}ms"\naddresses = ["10.77.{n}.1", "10.77.{n}.2"]\n'
    guest.apply_topology(topology)
    # The broker was prepared on loopback, and now has another address and TLS.
    context = guest.context(ADMIN_CONTEXT) | {"token": guest.context(TENANT_CONTEXT)["token"]}
    guest.write(TENANT_CONTEXT, json.dumps(context))
    for n, site in enumerate("ab", 1):
        guest.run(site, f"ip route add {BROKER} via 10.{n}.0.2")
        guest.invite(f"route-{site}", site)
        guest.start_agent(f"route-{site}", f"--allow-net 10.{n}.0.0/24", site)
    eventually("the agents", lambda: all("is connected" in it.log.read_text() for it in guest.agents.values()))
    task = guest.as_tenant("reserve route-a route-b --rate 980Mbit/s --for 20m --protect --wait -q").strip()
    shown = guest.as_tenant(f"route {task} {NETS}")
    expect("only TCP" not in shown, shown)


def across_a_cut(guest: Guest) -> float:
    before, client = sent_bytes(guest), start_write_bw(guest)
    time.sleep(SECONDS / 3)
    busier = max(LINKS, key=lambda link: sent_bytes(guest)[link] - before[link])
    impair(guest, busier, 100)
    at_cut, found = sent_bytes(guest), rate(client)
    expect(sum(sent_bytes(guest).values()) > sum(at_cut.values()) + 1e6, "nothing has crossed since the cut")
    return found


def main(prepared: str) -> None:
    subprocess.run(["cp", "-aT", prepared, HOME], check=True)
    with running(Guest, HOME, BROKER) as guest:
        connect(guest)
        figures = directly(guest)
        start_route(guest)
        with paused(guest.broker.child.pid):
            figures["routed"] = median(rate(start_write_bw(guest)) for _ in range(RUNS))
            figures["cut"] = across_a_cut(guest)
    print("route", figures, flush=True)
    Path("/run/out/figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1])
