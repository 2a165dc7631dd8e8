"""Forwards, shares and routes on two paths, beside what the gateways only route. Bulk data flows from a to b."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

from tools.rig import Link, Sites, running, select

from .allreduce import allreduce
from .files import large_files
from .reaction import TRIALS, stalls
from .table import Row, run_table

CLIENT = f"{sys.executable} {Path(__file__).with_name('live_client.py')}"
LINK = Link(400, 5)
# All that can be booked on one path, and on both.
ONE, BOTH = 396, 792
ECHO, STREAM, HTTP = 7101, 7102, 7200
PING_S = 10

Reads = list[tuple[float, int]]


@contextmanager
def served(data: Path) -> Iterator[Sites]:
    """The servers are on a1."""
    with running(Sites, data, LINK, LINK) as wan:
        for role, port in [("echo", ECHO), ("stream", STREAM)]:
            wan.start("a1", f"{CLIENT} {role} {wan.address('a1')}:{port}")
            wan.wait_for_port("a1", port)
        yield wan


@contextmanager
def forwarded(wan: Sites, flags: str) -> Iterator[str]:
    """A reservation through which gateway b has a1's ports. Yields its id."""
    reservation = wan.reserve(flags)
    for port in [ECHO, STREAM]:
        wan.as_tenant(f"forward {reservation} --listen b={wan.address('b')}:{port} --to a={wan.address('a1')}:{port}")
    yield reservation
    wan.as_tenant(f"release {reservation}")
    wan.lab.wait_for_release()


@contextmanager
def draining(wan: Sites, server: str, seconds: float) -> Iterator[Reads]:
    """The block begins at b1's first byte. After it, the list has the time of connecting, and then every read."""
    client = wan.start("b1", f"{CLIENT} drain {wan.address(server)}:{STREAM} {seconds}")
    assert client.stdout
    client.stdout.readline()
    reads: Reads = []
    yield reads
    reads.extend(json.load(client.stdout))


def mbit(reads: Reads, start: float, seconds: float) -> float:
    return sum(count for at, count in reads if start < at <= start + seconds) * 8e-6 / seconds


def round_trips_ms(wan: Sites, server: str) -> tuple[float, float]:
    """The median and the 99th percentile."""
    times = json.loads(wan.run("b1", f"{CLIENT} ping {wan.address(server)}:{ECHO} {PING_S}"))
    return median(times) * 1e3, quantiles(times, n=100)[98] * 1e3


def beside_stream(wan: Sites, server: str) -> tuple[float, float]:
    """The 99th percentile, and the stream's Mbit/s."""
    with draining(wan, server, PING_S + 1) as reads:
        _, p99 = round_trips_ms(wan, server)
    return p99, mbit(reads, reads[1][0], PING_S)


def beside_copy(wan: Sites, reservation: str) -> tuple[float, float]:
    with wan.flowing("4G", f"--reservation {reservation}") as delivered:
        before, started = delivered(), time.monotonic()
        _, p99 = round_trips_ms(wan, "b")
        return p99, (delivered() - before) * 8e-6 / (time.monotonic() - started)


def messages(data: Path) -> Iterator[Row]:
    with served(data) as wan:
        with wan.routed("bbr"):
            (direct, _), (direct_p99, _) = round_trips_ms(wan, "a1"), beside_stream(wan, "a1")
        with forwarded(wan, f"--rate {BOTH}Mbit/s") as reservation:
            ours, _ = round_trips_ms(wan, "b")
            loaded = {"another connection": beside_stream(wan, "b"), "a copy": beside_copy(wan, reservation)}
    yield Row(
        "A 64-byte round trip through `forward`, two paths of 400 Mbit/s, 5 ms",
        f"median {ours:.2f} ms, {ours - direct:.2f} ms more",
        f"directly {direct:.2f} ms",
        "under 1 ms more",
        ours - direct < 1,
    )
    for bulk, (p99, rate) in loaded.items():
        yield Row(
            f"The same, while {bulk} fills the reservation",
            f"p99 {p99:.1f} ms, {p99 - direct:.1f} ms more, beside {rate:.0f} Mbit/s",
            f"directly, beside a BBR flow: p99 {direct_p99:.1f} ms",
            "under 3 ms more",
            p99 - direct < 3,
        )


def carried(wan: Sites) -> list[int]:
    return [link["forward"]["carried_bytes"] for link in wan.lab.status()["links"]]


def stream_cut(data: Path) -> Iterator[Row]:
    def trial(wan: Sites, flags: str) -> float:
        with forwarded(wan, flags):
            with draining(wan, "b", 1.3) as reads:
                before = carried(wan)
                time.sleep(0.7)
                busiest = max([1, 2], key=lambda link: carried(wan)[link - 1] - before[link - 1])
                cut_at = time.monotonic()
                wan.change(busiest, cut=True)
            wan.change(busiest, cut=False)
        return max(late - early for (early, _), (late, _) in pairwise(reads) if late > cut_at) * 1e3

    with served(data) as wan:
        for kind, flags in [("protected", f"--rate {ONE}Mbit/s --protect"), ("on both", f"--rate {BOTH}Mbit/s")]:
            found = [trial(wan, flags) for _ in range(TRIALS)]
            case = f"A forwarded stream's stall at a silent cut of one of those paths, {kind}, {TRIALS} trials"
            yield Row(case, stalls(found), "", "worst 50 ms", max(found) <= 50)


def burst(data: Path) -> Iterator[Row]:
    reserved, window_s, trials = 100, 0.05, 10

    def trial(wan: Sites, server: str, ceiling: int) -> tuple[float, float]:
        """The Mbit/s of the first window, and the ms from connecting to the end of one at 90% of the ceiling."""
        with draining(wan, server, 2) as reads:
            pass
        (connected, _), (first, _) = reads[:2]
        full = (at + window_s for at, _ in reads if mbit(reads, at, window_s) >= 0.9 * ceiling)
        return mbit(reads, first, window_s), (next(full, float("inf")) - connected) * 1e3

    def ours(wan: Sites) -> tuple[float, float]:
        with forwarded(wan, f"--rate {reserved}Mbit/s --burst {BOTH}Mbit/s"):
            return trial(wan, "b", BOTH)

    with served(data) as wan:
        with wan.routed("bbr"):
            direct = max(trial(wan, "a1", LINK.mbit)[1] for _ in range(trials))
        starts, delays = zip(*(ours(wan) for _ in range(trials)), strict=True)
    reached = f"after {max(delays):.0f} ms" if max(delays) < float("inf") else "not within 2 s"
    yield Row(
        f"A burst on {reserved} Mbit/s with `--burst` {BOTH}, on those paths, worst of {trials} trials",
        f"{min(starts):.0f} Mbit/s in the first 50 ms, and 90% of the burst {reached}",
        f"directly, BBR has 90% of one link after {direct:.0f} ms",
        "no ramp, and 1 s",
        min(starts) >= 0.9 * reserved and max(delays) <= 1000,
    )


def share(data: Path) -> Iterator[Row]:
    def read(wan: Sites, address: str, rate: int, token: str = "none") -> tuple[float, float]:
        """The % of `rate` for one whole file, and for ranges."""
        (wan.out / "500M").mkdir()
        (wan.dir / "header").write_text(f"Authorization: Bearer {token}")
        curl = f"curl -sSf --noproxy * -H @header -o {wan.out}/500M/file {address}/file"
        whole = wan.timed("500M", lambda: wan.run("b", curl))
        return 100 * whole / rate, float(wan.run("b", f"{CLIENT} ranges {address} 5")) / rate / 1e4

    with running(Sites, data, LINK, LINK) as wan:
        wan.start("a", f"rclone --config /dev/null serve http {data}/500M --addr 10.77.1.1:{HTTP}")
        wan.wait_for_port("a", HTTP)
        direct = read(wan, f"10.77.1.1:{HTTP}", LINK.mbit)
        wan.as_tenant(
            f"share {wan.reserve(f'--rate {BOTH}Mbit/s')} a:/500M --listen b=127.0.0.1:{HTTP} --token-out token"
        )
        ours = read(wan, f"127.0.0.1:{HTTP}", BOTH, (wan.dir / "token").read_text().strip())
    for how, part, theirs in zip(["with curl", "in ranges of 1 MiB, one at a time"], ours, direct, strict=True):
        yield Row(
            f"Reading a file through `share` on those paths, {how}",
            f"{part:.1f}% of the reservation",
            f"rclone's server, directly: {theirs:.1f}% of one link",
            "90%",
            part >= 90,
        )


def samples(data: Path) -> Iterator[Row]:
    far = Link(LINK.mbit, 20)
    with running(Sites, data, far, far) as wan:
        (wan.dir / "original").symlink_to(data / "500M/file")
        reservation = wan.reserve(f"--rate {BOTH}Mbit/s")
        wan.as_tenant(f"share {reservation} a:/500M --listen b=127.0.0.1:{HTTP} --env-out s3.env")
        ours = float(wan.run("b", f"{CLIENT} sample 127.0.0.1:{HTTP} 8")) / BOTH / 1e4
        wan.as_tenant(f"release {reservation}")
        wan.lab.wait_for_release()
        wan.start("a", f"rclone --config /dev/null serve http {data}/500M --baseurl share --addr 10.77.1.1:{HTTP}")
        wan.wait_for_port("a", HTTP)
        direct = float(wan.run("b", f"{CLIENT} sample 10.77.1.1:{HTTP} 8")) / LINK.mbit / 1e4
    yield Row(
        "Random reads of 128 kB through `share` by S3, 64 at a time, two paths of 400 Mbit/s, 20 ms",
        f"{ours:.1f}% of the reservation",
        f"rclone's HTTP server, directly: {direct:.1f}% of one link",
        "90%",
        ours >= 90,
    )


def packets(data: Path) -> Iterator[Row]:
    def trial(wan: Sites, *, cuts: bool) -> tuple[int, int, float, float]:
        """How many were lost and out of order, and the median and the longest delay in ms."""
        receiver = wan.start("b1", f"{CLIENT} count {wan.address('b1')}:{ECHO} 1.5")
        assert receiver.stdout
        receiver.stdout.readline()
        sender, before = wan.start("a1", f"{CLIENT} emit {wan.address('b1')}:{ECHO} 4"), carried(wan)
        time.sleep(2)
        busiest = max([1, 2], key=lambda link: carried(wan)[link - 1] - before[link - 1])
        wan.change(busiest, cut=cuts)
        sent, arrivals = int(sender.communicate()[0]), json.load(receiver.stdout)
        wan.change(busiest, cut=False)
        numbers, delays = zip(*arrivals, strict=True)
        disorder = sum(late <= early for early, late in pairwise(numbers))
        return sent - len(set(numbers)), disorder, median(delays) * 1e3, max(delays) * 1e3

    def routed(wan: Sites) -> tuple[int, int, float, float]:
        wan.route(reservation := wan.reserve(f"--rate {ONE}Mbit/s --protect"))
        found = trial(wan, cuts=True)
        wan.as_tenant(f"release {reservation}")
        wan.lab.wait_for_release()
        return found

    lossy, trials = Link(LINK.mbit, LINK.rtt_ms, 0.01), 5
    with running(Sites, data, lossy, lossy) as wan:
        with wan.routed("cubic"):
            direct_lost, _, direct, _ = trial(wan, cuts=False)
        lost, disorder, medians, longest = zip(*(routed(wan) for _ in range(trials)), strict=True)
    yield Row(
        f"8,000 UDP packets in 4 s through `route`, two paths of 5 ms and 1% loss, one cut half-way, {trials} trials",
        f"{sum(lost)} lost and {sum(disorder)} out of order; median at worst {max(medians) - direct:.2f} ms more, "
        f"and the slowest packet {max(longest):.0f} ms",
        f"directly, with no cut: {direct_lost} lost, median {direct:.2f} ms",
        "none, and under 1 ms more",
        sum(lost) + sum(disorder) == 0 and max(medians) - direct < 1,
    )


CASES = [messages, stream_cut, burst, share, samples, packets, allreduce]
cases = select("make bench-live", CASES, sys.argv[1:], root=True)
with large_files() as files:
    run_table("make bench-live", cases, files, publishes=not sys.argv[1:])
