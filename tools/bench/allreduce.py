"""Gloo's all-reduce between two sites on long, lossy links: through `route`, and with the gateways as plain routers."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tools.rig import TIMEOUT_S, Link, Sites, running

from .table import Row

LINK = Link(1000, 50, 0.001)
# One bucket of DistributedDataParallel's gradients.
MEBIBYTES = 25
# A round over CUBIC takes about half a minute.
ROUNDS, CUBIC_ROUNDS = 9, 1
RANK = f"{Path(__file__).with_name('allreduce_rank.py')} {MEBIBYTES << 20}"


def seconds(wan: Sites, rounds: int) -> float:
    """The median round, after one to warm up. A round lasts as long as its slower rank."""
    ranks = [wan.start(host, f"{wan.gloo(rank, 2)} {RANK} {rounds + 1}") for rank, host in enumerate(["a1", "b1"])]
    printed = [rank.communicate(timeout=TIMEOUT_S)[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        raise RuntimeError("a rank failed")
    return float(median(map(max, *(json.loads(times)[1:] for times in printed))))


def direct(wan: Sites, congestion_control: str, rounds: int) -> float:
    with wan.routed(congestion_control):
        return seconds(wan, rounds)


def allreduce(data: Path) -> Iterator[Row]:
    with running(Sites, data, LINK, LINK) as wan:
        for host in ["a1", "b1"]:
            wan.run(host, "sysctl -qw net.ipv4.tcp_slow_start_after_idle=0")
        bbr, cubic = direct(wan, "bbr", ROUNDS), direct(wan, "cubic", CUBIC_ROUNDS)
        # A TCP connection can use only one link, so the reservation gets no more than one link's rate either.
        wan.route(wan.reserve(f"--rate {LINK.mbit * 99 // 100}Mbit/s --protect"))
        ours = seconds(wan, ROUNDS)
    yield Row(
        f"Gloo all-reduce of {MEBIBYTES} MiB through `route`, two paths of 1 Gbit/s, 50 ms, 0.1% loss",
        f"{ours:.2f} s, {cubic / ours:.1f}x as fast as CUBIC, {bbr / ours:.2f}x as fast as BBR",
        f"directly: CUBIC {cubic:.2f} s, BBR {bbr:.2f} s",
        "5x CUBIC, and 1x BBR",
        cubic >= 5 * ours and ours <= bbr,
    )
