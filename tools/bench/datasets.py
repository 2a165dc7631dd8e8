"""Many files, and many gateways. With no names it runs all cases but `huge`, and rewrites their table in the docs."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tools.rig import Link, Wan, cpu_seconds, peak_memory_mib, running, select

from .files import write_files
from .peers import OverSsh
from .table import Row, run_table

RUNS = 3
FAR = Link(1000, 50)
GATEWAY = "rate 400mbit burst 256k cburst 256k quantum 65536"


def seconds(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def copy(wan: Wan, name: str, flags: str = "") -> float:
    took = seconds(lambda: wan.as_tenant(f"copy a:/{name} b:/{name} --wait -q {flags}"))
    wan.lab.wait_for_release()
    return took


def check_and_remove(wan: Wan, name: str) -> None:
    subprocess.run(["diff", "-r", wan.data / name, wan.out / name], check=True)
    shutil.rmtree(wan.out / name)


def compare_with_rsync(data: Path, runs: int) -> list[float]:
    """The median seconds of Spanlease's first run and its second, and then of rsync's."""
    write_files(data / "small", 50_000, 4096, 500)
    with running(Wan, data, FAR) as wan:
        peers, times = OverSsh(wan), []
        for _ in range(runs):
            os.sync()
            ours = [copy(wan, "small"), copy(wan, "small")]
            check_and_remove(wan, "small")
            os.sync()
            times.append([*ours, *(seconds(lambda: peers.rsync_tree("small")) for _ in range(2))])
            check_and_remove(wan, "small")
    shutil.rmtree(data / "small")
    return [median(column) for column in zip(*times, strict=True)]


def small(data: Path) -> Iterator[Row]:
    ours, ours_again, rsync, rsync_again = compare_with_rsync(data, RUNS)
    yield Row(
        "50,000 files of 4 KiB, 1 Gbit/s, 50 ms, on tmpfs",
        f"{50_000 / ours:,.0f} files/s, {rsync / ours:.2f}x rsync",
        f"rsync {50_000 / rsync:,.0f} files/s",
        "2.5x",
        rsync / ours >= 2.5,
    )
    case = "The same again, with nothing to copy"
    yield Row(case, f"{ours_again:.2f} s", f"rsync {rsync_again:.2f} s", "rsync's time", ours_again <= rsync_again)


def disk(_: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        ours, _again, rsync, _rsync_again = compare_with_rsync(Path(scratch, "data"), 1)
    case = "The 50,000 files on a disk, where only Spanlease syncs"
    yield Row(case, f"{50_000 / ours:,.0f} files/s", f"rsync {50_000 / rsync:,.0f} files/s", "none", None)


def limit_descriptors(wan: Wan) -> None:
    for agent in wan.agent_pids():
        subprocess.run(["prlimit", f"--pid={agent}", "--nofile=256:256"], check=True)


def million(data: Path) -> Iterator[Row]:
    times = []
    for count in [100_000, 1_000_000]:
        write_files(data / "many", count, 4096, count)
        with running(Wan, data, FAR) as wan:
            limit_descriptors(wan)
            times.append(copy(wan, "many"))
            source, destination = map(peak_memory_mib, wan.agent_pids())
            check_and_remove(wan, "many")
        shutil.rmtree(data / "many")
    yield Row(
        "Peak agent memory, 1,000,000 files of 4 KiB in one directory",
        f"source {source:.0f} MiB, destination {destination:.0f} MiB",
        "",
        "under 256 MiB",
        max(source, destination) < 256,
    )
    ratio = times[1] / times[0]
    yield Row("Their time", f"{times[1]:.1f} s, {ratio:.1f}x", f"100,000 files: {times[0]:.1f} s", "12x", ratio <= 12)


@contextmanager
def mounted(at: Path, *what: str) -> Iterator[None]:
    at.mkdir(parents=True)
    subprocess.run(["mount", *what, at], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", at], check=True)
        at.rmdir()


def copy_huge(data: Path) -> Row:
    with running(Wan, data, FAR) as wan:
        limit_descriptors(wan)
        started = time.monotonic()
        if wan.start("a", "spanlease --context acme.context copy a:/huge b:/huge --wait").wait() != 0:
            raise RuntimeError("the copy failed")
        took, busy = time.monotonic() - started, sum(map(cpu_seconds, wan.agent_pids()))
        source, destination = map(peak_memory_mib, wan.agent_pids())
        subprocess.run(["diff", "-r", data / "huge", wan.out / "huge"], check=True)
    result = f"source {source:.0f} MiB, destination {destination:.0f} MiB; {took:.0f} s, {busy:.0f} CPU s"
    return Row("10,000,000 empty files in one directory", result, "", "under 256 MiB", max(source, destination) < 256)


def huge(scratch: Path) -> Iterator[Row]:
    """Both trees get file systems of their own, since few have this many inodes to spare. It needs 11 GiB of memory."""
    count, data = 10_000_000, scratch / "data"
    # The agents do not see what is mounted after they have started.
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as image, mounted(scratch, "-t", "tmpfs", "-onr_inodes=0", "out"):
        image.truncate(64 << 30)
        subprocess.run(["mkfs.ext4", "-qN", str(count + 10**5), "-O", "^has_journal,large_dir", image.name], check=True)
        with mounted(data, "-o", "loop,noinit_itable", image.name):
            (data / "huge").mkdir()
            for index in range(count):
                os.mknod(f"{data}/huge/sample-{index}.bin")
            yield copy_huge(data)


def capped_gateways(data: Path, declared: bool) -> Row:
    write_files(data / "large", 100, 10 << 20, 100)
    with running(Wan, data, Link(1000, 5)) as wan:
        wan.run("a", "tc qdisc add dev link1 root handle 1: htb")
        for minor, address in enumerate(["10.77.1.1", "10.77.1.11"], 1):
            wan.run("a", f"tc class add dev link1 parent 1: classid 1:{minor} htb {GATEWAY}")
            wan.run("a", f"tc qdisc add dev link1 parent 1:{minor} bfifo limit 1m")
            wan.run("a", f"tc filter add dev link1 parent 1: protocol ip u32 match ip src {address} flowid 1:{minor}")
        for host, root, address in [("a", data, "10.77.1.11"), ("b", wan.out, "10.77.1.12")]:
            wan.run(host, f"ip addr add {address}/24 dev link1")
            wan.invite(f"{host}2", host, endpoint=host)
            wan.start_agent(f"{host}2", f"--root {root} --bind {address}", host)
        wan.wait_for_agents()
        rates = []
        for pairs in [1, 2]:
            flags = f"--max-pairs {pairs}" + (f" --max-rate {400 * pairs}Mbit/s" if declared else "")
            rates.append(100 * (10 << 20) * 8e-6 / copy(wan, "large", flags))
            check_and_remove(wan, "large")
    shutil.rmtree(data / "large")
    one, two = rates
    return Row(
        f"Two gateways at each end, with caps of 400 Mbit/s that the broker is {'' if declared else 'not '}told of",
        f"{two:.0f} Mbit/s, {two / one:.2f}x one",
        f"one gateway {one:.0f} Mbit/s",
        "1.8x",
        two / one >= 1.8,
    )


def gateways(data: Path) -> Iterator[Row]:
    yield capped_gateways(data, declared=True)


def undeclared(data: Path) -> Iterator[Row]:
    yield capped_gateways(data, declared=False)


def main(names: list[str]) -> None:
    usual = [small, disk, million, gateways, undeclared]
    cases = select("make bench-datasets", [*usual, huge] if names else usual, names, root=True)
    rsync = subprocess.check_output(["rsync", "--version"], text=True).split()[2]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        run_table("make bench-datasets", cases, Path(scratch, "data"), publishes=not names, beside=f"rsync {rsync}")


main(sys.argv[1:])
