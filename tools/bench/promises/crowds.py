"""Hundreds of real transfers on one pair of agents."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.table import Row
from tools.rig import cpu_seconds, from_now, peak_memory_mib, running, wait_for

from .layout import TwoSites, places

BOOKINGS = 500
RUNNING, RUNNING_BYTES, RUNNING_BPS, MEASURE_S = 1000, 2_500_000, 100_000, 40


def wait_for_all(sites: TwoSites) -> None:
    wait_for("the transfers", lambda: sites.sql("SELECT count(*) FROM tasks WHERE live") == "0", 900, 1)


def identical(roots: tuple[Path, Path]) -> int:
    original = (roots[0] / "file").read_bytes()
    return sum(copy.read_bytes() == original for copy in roots[1].glob("*/file"))


def book(megabytes: int, seconds: int) -> Row:
    with running(TwoSites) as sites:
        roots = sites.add_pair("pair", Path("/dev/shm"))
        (roots[0] / "file").write_bytes(os.urandom(megabytes * 10**6))
        terms = {"start": from_now(15), "within_s": seconds, "size_bytes": megabytes * 10**6}
        for number in range(BOOKINGS):
            sites.tenant.call("POST", "/transfers", places("pair", "/file", f"/{number}") | terms)
        wait_for_all(sites)
        admitted = [it for it in sites.tenant.items("/transfers") if it["state"] != "refused"]
        kept, copies = sum(it["state"] == "succeeded" and not it["late"] for it in admitted), identical(roots)
    case = f"{BOOKINGS} bookings of {megabytes} MB with one start and {seconds} s, on one pair of agents"
    result = f"{len(admitted)} admitted, and {kept} of those on time"
    return Row(
        case, result, f"{copies} copies compare equal", "all that are admitted", 0 < len(admitted) == kept == copies
    )


def bookings(_: Path) -> Iterator[Row]:
    """The second is far more than the gateways can do."""
    yield book(4, 90)
    yield book(8, 22)


def real(_: Path) -> Iterator[Row]:
    with running(TwoSites) as sites:
        roots, began = sites.add_pair("pair", Path("/dev/shm")), time.monotonic()
        (roots[0] / "file").write_bytes(os.urandom(RUNNING_BYTES))
        for number in range(RUNNING):
            sites.tenant.call(
                "POST", "/transfers", places("pair", "/file", f"/{number}") | {"max_rate_bps": RUNNING_BPS}
            )
        wait_for("all to start", lambda: not sites.states()["scanning"] + sites.states()["scheduled"], 300, 1)
        started, before = time.monotonic() - began, sum(map(cpu_seconds, sites.agent_pids()))
        broker, database = sites.cores_used(MEASURE_S)
        agents, at_once = (sum(map(cpu_seconds, sites.agent_pids())) - before) / MEASURE_S, sites.states()["running"]
        memory = max(map(peak_memory_mib, sites.agent_pids()))
        wait_for_all(sites)
        succeeded, copies = sites.states()["succeeded"], identical(roots)
    case = f"{RUNNING:,} real transfers of 100 kbit/s, on one pair of agents"
    result = f"{at_once:,} ran at once, and {succeeded:,} succeeded"
    beside = f"all had started after {started:.0f} s; {copies:,} copies compare equal"
    yield Row(case, result, beside, "none fails", at_once == succeeded == copies == RUNNING)
    result = f"{broker + database:.2f} of a core: the broker {broker:.2f}, PostgreSQL {database:.2f}"
    beside = f"the two agents use {agents:.2f}, and {memory:.0f} MiB each"
    yield Row("The broker and its database meanwhile", result, beside, "0.3", broker + database < 0.3)
