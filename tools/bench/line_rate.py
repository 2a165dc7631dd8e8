"""What a gateway's processors, disk and memory allow. With no names it runs all cases, and rewrites their table."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from tools.rig import Link, Veth, Wan, cpu_seconds, from_now, memory_mib, running, select, wait_for

from .files import write_large_file
from .gateways import gateways
from .gridftp import GridFtp
from .object_stores import s3
from .peers import Peers
from .table import Row, run_table

RUNS = 3
UNLIMITED = Link(100_000, 0)
GIGABYTES = (4 << 30) / 1e9


def large_file(data: Path, name: str, mebibytes: int) -> str:
    if not (data / name).exists():
        write_large_file(data / name / "file", mebibytes)
    return name


def beside_rclone(data: Path, case: str, flags: str, mtu: int, target: float | None) -> Row:
    """With no flags, it is beside GridFTP too."""
    name = large_file(data, "4G", 4096)
    with running(Veth, data, UNLIMITED, flags=flags) as wan:
        wan.set_mtu(mtu)
        peers = Peers(wan)

        def rate_and_cost(copy: Callable[[str], float], used: Callable[[], float]) -> tuple[float, float]:
            before = used()
            return copy(name), (used() - before) / GIGABYTES

        runs = [
            (
                *rate_and_cost(wan.copy, lambda: sum(map(cpu_seconds, wan.agent_pids()))),
                *rate_and_cost(peers.rclone, lambda: peers.rclone_cpu),
            )
            for _ in range(RUNS + 1)
        ]
        gridftp = "" if flags else f"; GridFTP {median(map(GridFtp(wan).copy, [name] * RUNS)):,.0f} Mbit/s"
    # Whoever goes first pays for memory that a virtual machine has never touched.
    ours, cost, rclone, rclone_cost = (median(column) for column in zip(*runs[1:], strict=True))
    return Row(
        case,
        f"{ours:,.0f} Mbit/s, {ours / rclone:.2f}x rclone, {cost:.2f} CPU s/GB",
        f"rclone {rclone:,.0f} Mbit/s, {rclone_cost:.2f} CPU s/GB{gridftp}",
        "" if target is None else f"{target}x{'' if flags else ', with less CPU'}",
        None if target is None else ours >= target * rclone and (bool(flags) or cost < rclone_cost),
    )


def veth(data: Path) -> Iterator[Row]:
    yield beside_rclone(data, "4 GiB on a bare veth, MTU 1,500", "", 1500, 1.25)


def quic(data: Path) -> Iterator[Row]:
    yield beside_rclone(data, "The same with `--transport quic`", "--transport quic", 1500, 0.8)


def jumbo(data: Path) -> Iterator[Row]:
    yield beside_rclone(data, "The same with `--transport quic` and MTU 9,000", "--transport quic", 9000, None)


def thread_seconds(pid: int) -> dict[str, float]:
    seconds = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        try:
            seconds[thread.name] = int((thread / "schedstat").read_text().split()[0]) / 1e9
        except OSError:
            continue
    return seconds


def busiest_thread(data: Path, case: str, flags: str) -> Row:
    name = large_file(data, "4G", 4096)
    with running(Veth, data, UNLIMITED, flags=flags, env={"TOKIO_WORKER_THREADS": "4"}) as wan:
        copy = wan.start("a", f"spanlease --context acme.context copy a:/{name} b:/{name} --within 1h --wait -q")
        threads: dict[int, dict[str, float]] = {pid: {} for pid in wan.agent_pids()}
        while copy.poll() is None:
            for pid, seconds in threads.items():
                seconds |= thread_seconds(pid)
            time.sleep(0.05)
        subprocess.run(["cmp", data / name / "file", wan.out / name / "file"], check=True)
    source, destination = (max(seconds.values()) / sum(seconds.values()) for seconds in threads.values())
    return Row(case, f"source {source:.0%}, destination {destination:.0%}", "", "30%", max(source, destination) <= 0.3)


def cores(data: Path) -> Iterator[Row]:
    yield busiest_thread(data, "The busiest thread's part of an agent's CPU time on that veth, with 4 workers", "")
    yield busiest_thread(data, "The same with `--transport quic`", "--transport quic")


def no_udp(data: Path) -> Iterator[Row]:
    name = large_file(data, "600M", 600)
    with running(Wan, data, Link(500, 30)) as wan:
        rules = "table ip wall { chain in { type filter hook input priority 0; meta l4proto udp drop; }; }\n"
        for host in wan.sites:
            wan.run(host, f"nft -f {wan.write('wall.nft', rules)}")
        ours, rclone = wan.copy(name) / 5, Peers(wan).rclone(name) / 5
    case = "600 MiB, 500 Mbit/s, 30 ms, with all UDP dropped"
    yield Row(case, f"{ours:.1f}% of the link", f"rclone {rclone:.1f}%", "85%", ours >= 85)


def disk(data: Path) -> Iterator[Row]:
    count, sizes = 40_000, random.Random(0)
    for index in range(count):
        (folder := data / "small" / str(index // 400)).mkdir(parents=True, exist_ok=True)
        (folder / f"sample-{index}.bin").write_bytes(os.urandom(sizes.randint(1000, 9000)))
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as on_disk,
        running(Wan, data, Link(1000, 30), out=Path(on_disk)) as wan,
    ):
        config = wan.write("rsyncd.conf", f"[out]\npath = {wan.out}\nread only = no\nuid = 0\ngid = 0\n")
        wan.start("b", f"rsync --daemon --no-detach --address 10.77.1.2 --config {config} --log-file /dev/null")
        wan.wait_for_port("b", 873)
        times = []
        # Each run has a directory of its own, since ext4 is slow to create files where many have just been deleted.
        for run in range(RUNS):
            os.sync()
            began = time.monotonic()
            wan.as_tenant(f"copy a:/small b:/ours{run} --wait -q")
            ours = time.monotonic() - began
            os.sync()
            began = time.monotonic()
            wan.run("a", f"rsync -a {data}/small/ rsync://10.77.1.2/out/rsync{run}")
            os.sync()
            times.append((ours, time.monotonic() - began))
            subprocess.run(["diff", "-r", data / "small", wan.out / f"ours{run}"], check=True)
    shutil.rmtree(data / "small")
    ours, rsync = (median(column) for column in zip(*times, strict=True))
    yield Row(
        "40,000 files of 1 to 9 KB onto a disk, 1 Gbit/s, 30 ms",
        f"{count / ours:,.0f} files/s, {rsync / ours:.2f}x rsync",
        f"rsync's daemon and `sync` {count / rsync:,.0f} files/s",
        "1.2x",
        rsync / ours >= 1.2,
    )


def memory(data: Path) -> Iterator[Row]:
    count, name = 300, large_file(data, "600M", 600)
    with running(Veth, data, UNLIMITED) as wan:
        before = sum(map(memory_mib, wan.agent_pids()))
        # All are booked before any starts, since so many running transfers keep the broker busy.
        flags = f"--size 630MB --start {from_now(20)} --within 24h --max-rate 100kbit/s"
        for index in range(count):
            wan.as_tenant(f"copy a:/{name} b:/slow{index} {flags} -q")

        def all_move() -> bool:
            tasks = json.loads(wan.as_tenant(f"list --limit {count} --json"))
            return sum(task["transferred_bytes"] > 100_000 for task in tasks) == count

        wait_for("100 kB of each", all_move, 180, 5)
        each = (sum(map(memory_mib, wan.agent_pids())) - before) * 2**20 / 1e6 / count
    pages = Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text().partition("[")[2].partition("]")[0]
    case = f"Memory of {count} transfers at 100 kbit/s, over both agents, with transparent huge pages at `{pages}`"
    yield Row(case, f"{each:.2f} MB each", "", "1 MB", each <= 1)


def main(names: list[str]) -> None:
    cases = select(
        "make bench-line-rate", [veth, quic, jumbo, cores, no_udp, disk, gateways, s3, memory], names, root=True
    )
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        (data := Path(scratch, "data")).mkdir()
        run_table("make bench-line-rate", cases, data, publishes=not names)


main(sys.argv[1:])
