"""Cuts a link under load, and proves from the lab's counters that it was loaded and that its twin took over."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tools.rig import Link, Sites, expect, wait_for

from .job import Job

WINDOW_S = 0.02
# Within one window. Heartbeats are a small fraction of either.
FLOWING_BYTES, LOST_BYTES = 100_000, 20_000
TAKEN_OVER_BYTES = 20_000_000


def twin_links(*pairs: str) -> list[Link]:
    """Two links for each pair of sites, such as "ab"."""
    return [Link(500, rtt_ms, between=(pair[0], pair[1])) for pair in pairs for rtt_ms in [5, 8]]


def counters(status: Any, name: str = "carried_bytes") -> list[int]:
    return [link["forward"][name] + link["reverse"][name] for link in status["links"]]


def growth(before: Any, after: Any, name: str = "carried_bytes") -> list[int]:
    return [late - early for early, late in zip(counters(before, name), counters(after, name), strict=True)]


def try_cut(wan: Sites, job: Job) -> tuple[int, int, int, Any] | None:
    """The link's index, the bytes it carried just before and swallowed just after, and the status at the cut."""
    job.expect_running()
    before = wan.lab.status()
    time.sleep(WINDOW_S)
    flowed, index = max((count, index) for index, count in enumerate(growth(before, wan.lab.status())))
    if flowed < FLOWING_BYTES:
        return None
    at_cut = wan.change(index + 1, cut=True)
    time.sleep(WINDOW_S)
    lost = growth(at_cut, wan.lab.status(), "offered_bytes")[index]
    if lost < LOST_BYTES:
        # The burst had just ended, so this cut would prove nothing.
        wan.change(index + 1, cut=False)
        return None
    return index, flowed, lost, at_cut


@contextmanager
def path_cut(wan: Sites, job: Job) -> Iterator[None]:
    """Silently cuts the busiest link while the job is sending on it. It stays cut until the block ends."""
    index, flowed, lost, at_cut = wait_for("data on a link", lambda: try_cut(wan, job))
    yield
    twin, carried = index ^ 1, growth(at_cut, wan.lab.status())
    expect(carried[index] == 0, f"link{index + 1} carried {carried[index]} bytes while it was cut")
    expect(carried[twin] >= TAKEN_OVER_BYTES, f"link{twin + 1} carried only {carried[twin]} bytes after the cut")
    print(
        f"  cut link{index + 1}, which had just carried {flowed / 1e3:.0f} kB and then swallowed {lost / 1e3:.0f} kB;"
        f" link{twin + 1} carried the next {carried[twin] / 1e6:.0f} MB"
    )
    wan.change(index + 1, cut=False)


def expect_heavy_steps(wan: Sites, before: Any, steps: int) -> None:
    """Tens of megabytes must have crossed for each step since `before`."""
    megabytes = sum(growth(before, wan.lab.status())) / steps / 1e6
    expect(megabytes >= 20, f"only {megabytes:.1f} MB crossed for each step")
    print(f"  {steps} steps, with {megabytes:.0f} MB on the WAN for each")
