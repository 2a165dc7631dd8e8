"""What happens in the moments after something changes. Delivery is read from the size of the file being written."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from tools.rig import Link, Wan, running, wait_for

from .table import Row

TRIALS = 20
FLOW = f"{sys.executable} {Path(__file__).with_name('flow.py')}"


def mbit_over(seconds: float, delivered: Callable[[], int]) -> float:
    before, started = delivered(), time.monotonic()
    time.sleep(seconds)
    return (delivered() - before) * 8e-6 / (time.monotonic() - started)


def longest_stall_ms(seconds: float, delivered: Callable[[], int]) -> float:
    started = last_change = time.monotonic()
    seen, longest = delivered(), 0.0
    while (now := time.monotonic()) < started + seconds:
        longest = max(longest, now - last_change)
        if (size := delivered()) != seen:
            seen, last_change = size, now
        time.sleep(0.0003)
    return longest * 1e3


@contextmanager
def flows(wan: Wan, protocol: str, count: int, size: int) -> Iterator[dict[str, Any]]:
    """Runs plain flows from a to b. The receiver's findings are in the yielded dictionary once the block has ended."""
    receiver = wan.start("b", f"{FLOW} receive {protocol} {count}")
    wan.wait_for_port("b", 7100)
    wan.start("a", f"{FLOW} send {protocol} {count} {size}")
    findings: dict[str, Any] = {}
    yield findings
    findings.update(json.loads(receiver.communicate()[0]))


def stalls(values: list[float]) -> str:
    return f"median {median(values):.0f} ms, worst {max(values):.0f} ms"


def cut(data: Path) -> Iterator[Row]:
    def ours(wan: Wan) -> float:
        with wan.flowing("4G") as delivered:
            time.sleep(0.7)
            wan.change(2, cut=True)
            stall = longest_stall_ms(0.4, delivered)
        wan.change(2, cut=False)
        return stall

    def mptcp(wan: Wan) -> float:
        with flows(wan, "mptcp", 1, 140 << 20) as findings:
            time.sleep(1.0)
            wan.change(2, cut=True)
            cut_at = time.monotonic()
        wan.change(2, cut=False)
        return max((float(wait) * 1e3 for at, wait in findings["waits"] if -0.05 < at - cut_at < 0.5), default=0)

    with running(Wan, data, Link(400, 5), Link(400, 5)) as wan:
        silent = [ours(wan) for _ in range(TRIALS)]
        for host in "ab":
            wan.run(host, "ip mptcp limits set subflows 2 add_addr_accepted 2")
        wan.run("b", "ip mptcp endpoint add 10.77.2.2 signal")
        kernel = [mptcp(wan) for _ in range(TRIALS)]
        wan.change(2, announce=True)
        notified = [ours(wan) for _ in range(TRIALS)]
    yield Row(
        f"Stall at a silent cut of one of two 400 Mbit/s, 5 ms paths, {TRIALS} trials",
        stalls(silent),
        f"MPTCP {stalls(kernel)}",
        "median 30 ms, worst 50 ms",
        median(silent) <= 30 and max(silent) <= 50,
    )
    yield Row("The same, with a notification", stalls(notified), "", "15 ms (one RTT + 10 ms)", max(notified) <= 15)


def halved(data: Path) -> Iterator[Row]:
    def trial(wan: Wan, announce: bool) -> tuple[float, float, int]:
        """The loss in % and the rate in % of what is left from 10 round trips on, and all packets lost."""
        with wan.flowing("4G") as delivered:
            time.sleep(1.0)
            before = wan.traffic()
            wan.change(1, rate_bps=500 * 10**6, announce=announce)
            time.sleep(wan.links[0].rtt_ms / 100)
            settled = wan.traffic()
            rate = mbit_over(2.0, delivered)
            after = wan.traffic()
        wan.change(1, rate_bps=1000 * 10**6, announce=False)
        lost, offered = (after[key] - settled[key] for key in ["dropped_packets", "offered_packets"])
        return 100 * lost / offered, rate / 5, after["dropped_packets"] - before["dropped_packets"]

    for rtt_ms in [5, 50]:
        with running(Wan, data, Link(1000, rtt_ms)) as wan:
            loss, rate, silent = map(median, zip(*[trial(wan, False) for _ in range(5)], strict=True))
            notified = median(trial(wan, True)[2] for _ in range(5))
        yield Row(
            f"1 Gbit/s silently halves, {rtt_ms} ms: the 2 s from 10 RTTs on",
            f"{loss:.2f}% loss, {rate:.1f}% of what is left",
            "",
            "under 1%, and 90%",
            loss < 1 and rate >= 90,
        )
        lost = f"{notified:.0f} packets lost"
        yield Row("The same, with notifications", lost, f"{silent:.0f} without", "a tenth", notified * 10 <= silent)


def ecmp(data: Path) -> Iterator[Row]:
    def ours(wan: Wan) -> float:
        submitted = time.monotonic()
        with wan.flowing("4G") as delivered:
            time.sleep(submitted + 2.5 - time.monotonic())
            return mbit_over(0.5, delivered) / 8

    def pinned(wan: Wan) -> float:
        with flows(wan, "bbr", 4, 20 << 20) as findings:
            pass
        return float(findings["mbit"]) / 8

    with running(Wan, data, Link(800, 5)) as wan:
        wan.change(1, members=4)
        found, hashed = ([trial(wan) for _ in range(TRIALS)] for trial in [ours, pinned])
    yield Row(
        f"4 ECMP members of 200 Mbit/s, 5 ms, 2.5 to 3 s after submission, {TRIALS} trials",
        f"median {median(found):.1f}% of their sum, worst {min(found):.1f}%",
        f"4 TCP flows pinned by hash, split evenly: median {median(hashed):.0f}%, worst {min(hashed):.0f}%",
        "90%",
        median(found) >= 90,
    )


def regrant(data: Path) -> Iterator[Row]:
    def rate(samples: list[tuple[float, int]], start: int, span: int) -> float:
        (began, before), (ended, after) = samples[start], samples[start + span]
        return (after - before) * 8e-6 / (ended - began)

    def sample(wan: Wan) -> tuple[float, int]:
        """A reading that this process was interrupted in has no exact time, so it is taken again."""
        while True:
            before, offered, after = time.monotonic(), wan.traffic()["offered_bytes"], time.monotonic()
            if after - before < 0.001:
                return after, offered

    delays, excesses = [], []
    with running(Wan, data, Link(1000, 50, 0.01)) as wan, wan.flowing("4G"):
        for capacity in [200, 800, 50, 500, 1000, 100]:
            grant, called, samples = capacity * 0.99, time.monotonic(), []
            wan.set_capacities([capacity])
            for _ in range(300):
                samples.append(sample(wan))
                time.sleep(0.01)
            first = next(at for at in range(290) if abs(rate(samples, at, 5) / grant - 1) < 0.1)
            delays.append((samples[first + 5][0] - called) * 1e3)
            second = next(span for span in range(300) if samples[span][0] - samples[0][0] > 1) - 1
            excesses.append(100 * (max(rate(samples, at, second) for at in range(first + 5, 299 - second)) / grant - 1))
    yield Row(
        "A new grant, 6 changes between 50 and 1000 Mbit/s, 50 ms, 1% loss",
        f"in force after {max(delays):.0f} ms at worst; the fullest second is {max(excesses):+.1f}%",
        "",
        "1 s, and +3%",
        max(delays) <= 1000 and max(excesses) <= 3,
    )


def shared(data: Path) -> Iterator[Row]:
    with running(Wan, data, Link(200, 20, shared=True)) as wan, wan.flowing("4G") as delivered:
        time.sleep(2)
        before, started = delivered(), time.monotonic()
        with flows(wan, "cubic", 1, 200 << 20) as findings:
            pass
        ours = (delivered() - before) * 8e-6 / (time.monotonic() - started)
    theirs = findings["mbit"] / 2
    case = "A shared link of 200 Mbit/s, 20 ms, that a CUBIC flow joins"
    yield Row(case, f"{ours / 2:.0f}% of the link", f"CUBIC {theirs:.0f}%", "a third for CUBIC", theirs >= 100 / 3)


def first_byte(data: Path) -> Iterator[Row]:
    def staged(wan: Wan) -> bool:
        return any(file.stat().st_size for file in wan.out.glob("4G/.spanlease-*/*/*.1"))

    delays = []
    with running(Wan, data, Link(1000, 5)) as wan:
        for _ in range(TRIALS):
            started = time.monotonic()
            copy = wan.start("a", "spanlease --context acme.context copy a:/4G b:/4G --within 1h -q")
            wait_for("the first byte", lambda: staged(wan))
            delays.append((time.monotonic() - started) * 1e3)
            wan.cancel(copy.communicate()[0].strip(), "4G")
    measured = f"median {median(delays):.0f} ms, worst {max(delays):.0f} ms"
    case = f"From starting `spanlease copy` to the first byte written, 5 ms, {TRIALS} trials"
    yield Row(case, measured, "", "300 ms", max(delays) <= 300)
