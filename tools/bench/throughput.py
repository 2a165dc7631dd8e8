"""Whole copies, timed from submission to the end."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tools.rig import Link, Wan, cpu_seconds, peak_memory_mib, running

from .peers import Peers
from .table import Row

RUNS = 3


def loss_name(loss: float) -> str:
    return f"{loss:.0%} loss" if loss else "no loss"


def short(data: Path) -> Iterator[Row]:
    for loss, target in [(0.0, 1.15), (0.01, 1.25)]:
        with running(Wan, data, Link(1000, 50, loss)) as wan:
            peers = Peers(wan)
            runs = [(wan.copy("500M"), peers.rclone("500M"), peers.qcp("500M")) for _ in range(RUNS)]
            ours, rclone, qcp = (median(column) for column in zip(*runs, strict=True))
            rsync = peers.rsync("500M")
        ratio = ours / max(rclone, qcp, rsync)
        yield Row(
            f"500 MiB, 1 Gbit/s, 50 ms, {loss_name(loss)}",
            f"{ours:.0f} Mbit/s, {ratio:.2f}x the best",
            f"rclone {rclone:.0f}, qcp {qcp:.0f}, rsync {rsync:.0f} Mbit/s",
            f"{target}x",
            ratio >= target,
        )


def long(data: Path) -> Iterator[Row]:
    for loss, target in [(0.0, 93), (0.01, 91)]:
        with running(Wan, data, Link(1000, 50, loss)) as wan:
            ours, rclone = wan.copy("4G") / 10, Peers(wan).rclone("4G") / 10
        case = f"4 GiB, 1 Gbit/s, 50 ms, {loss_name(loss)}"
        yield Row(case, f"{ours:.1f}% of the link", f"rclone {rclone:.1f}%", f"{target}%", ours >= target)


def narrow(data: Path) -> Iterator[Row]:
    """Here a round trip holds few packets, so random loss is hardest to tell from congestion."""
    with running(Wan, data, Link(200, 5, 0.02)) as wan:
        ours, rclone = wan.copy("500M") / 2, Peers(wan).rclone("500M") / 2
    yield Row("500 MiB, 200 Mbit/s, 5 ms, 2% loss", f"{ours:.1f}% of the link", f"rclone {rclone:.1f}%", "", None)


def uncapped(data: Path) -> Iterator[Row]:
    with running(Wan, data, Link(100_000, 0)) as wan:
        peers = Peers(wan)
        before = sum(map(cpu_seconds, wan.agent_pids()))
        runs = [(wan.copy("4G"), peers.rclone("4G")) for _ in range(RUNS)]
        used = sum(map(cpu_seconds, wan.agent_pids())) - before
    ours, rclone = (median(column) for column in zip(*runs, strict=True))
    gigabytes = RUNS * (4 << 30) / 1e9
    yield Row(
        "4 GiB, uncapped link",
        f"{ours:.0f} Mbit/s, {used / gigabytes:.2f} CPU s/GB",
        f"rclone {rclone:.0f} Mbit/s, {peers.rclone_cpu / gigabytes:.2f} CPU s/GB",
        "rclone's rate",
        ours >= rclone,
    )


def unequal(data: Path) -> Iterator[Row]:
    with running(Wan, data, Link(600, 5), Link(300, 40)) as wan:
        ours = wan.copy("4G") / 9
    yield Row("4 GiB, 600 Mbit/s at 5 ms plus 300 Mbit/s at 40 ms", f"{ours:.1f}% of the sum", "", "92%", ours >= 92)


def memory(data: Path) -> Iterator[Row]:
    with running(Wan, data, Link(1000, 100, 0.01)) as wan:
        wan.copy("4G")
        source, destination = map(peak_memory_mib, wan.agent_pids())
    yield Row(
        "Peak agent memory, 4 GiB, 1 Gbit/s, 100 ms, 1% loss",
        f"source {source:.0f} MiB, destination {destination:.0f} MiB",
        "",
        "under 256 MiB",
        max(source, destination) < 256,
    )
