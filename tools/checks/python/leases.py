"""What takes too long for the quick tests: leases that lapse, are renewed or are extended, and a missed deadline."""

import sys
import time
from datetime import datetime, timezone

import spanlease
from tools.rig import expect, wait_for

from .service import Service

HOLDER = """
import signal, spanlease
with spanlease.reserve("hq", "aidc", rate="900Mbit/s", duration="12h") as lease:
    print(lease.id, flush=True)
    signal.pause()
"""


def has_passed(at: str | None) -> bool:
    """Python 3.10 reads neither a Z nor nanoseconds, so this goes by the second after it."""
    return at is not None and at[:19] < datetime.now(timezone.utc).isoformat()[:19]


def lapse(service: Service) -> None:
    """With the default lease, the booking outlives the lease while its process does, and is free soon after kill -9."""
    holder = service.start("", sys.executable, "-c", HOLDER)
    assert holder.stdout
    id = holder.stdout.readline().strip()
    first = service.show(id)["lapses_at"]
    wait_for("the first lease to pass", lambda: has_passed(first), 90, 0.2)
    expect(service.show(id)["state"] == "running", "it was not renewed")
    holder.kill()
    killed_at = time.monotonic()
    wait_for("it to lapse", lambda: service.show(id)["finished_at"], 60, 0.2)
    print(f"  it has lapsed {time.monotonic() - killed_at:.0f} s after kill -9")
    with spanlease.reserve("hq", "aidc", rate="900Mbit/s", duration="1h", timeout="60s") as lease:
        expect(lease.reservation["state"] == "running", "its rate is not free")


def outage(service: Service) -> None:
    """The renewals outlast a broker that is killed, and one that is away at the end hides no exception."""
    client = spanlease.Client(retry_for="1s")
    try:
        with client.reserve("hq", "aidc", rate="100Mbit/s", duration="1h", lease="15s") as lease:
            service.broker.end()
            service.start_broker_again()
            first = service.show(lease.id)["lapses_at"]
            wait_for("that lease to pass", lambda: has_passed(first), 90, 0.2)
            expect(service.show(lease.id)["state"] == "running", "it was not renewed after the restart")
            service.broker.end()
            raise ZeroDivisionError
    except ZeroDivisionError:
        service.start_broker_again()
    wait_for("it to lapse", lambda: service.show(lease.id)["finished_at"], 90, 0.2)


def extension(service: Service) -> None:
    """A block outlasts its window with `extend`, and learns of the end without."""
    with (
        spanlease.reserve("hq", "aidc", rate="100Mbit/s", duration="20s", extend="60s") as extended,
        spanlease.reserve("hq", "oslo", rate="100Mbit/s", duration="20s") as fixed,
    ):
        wait_for("the window's end", lambda: fixed.reservation["state"] == "succeeded", 90, 0.2)
        expect(service.show(extended.id)["state"] == "running", "it was not extended")
        extended.check()
        try:
            fixed.check()
        except spanlease.Failed:
            return
        expect(False, "check() has not raised")


def route(service: Service) -> None:
    """A route needs root, which the quick tests may lack."""
    with spanlease.reserve("hq", "aidc", rate="100Mbit/s", duration="1h") as lease:
        nets = {"hq": ["10.1.0.0/24"], "aidc": ["10.2.0.0/24"]}
        started = lease.route({"hq": "10.1.0.0/24", "aidc": nets["aidc"]}, timeout="60s")
        expect((started["state"], started["nets"]) == ("active", nets), f"the route is {started}")
    expect(service.show(lease.id)["services"][0]["state"] == "closed", "the route is not closed")


def late(service: Service) -> None:
    transfer = spanlease.copy("hq:/samples", "aidc:/late", within="30s", max_rate="1Mbit/s")
    service.as_tenant(f"pause {transfer['id']}")
    wait_for("the deadline", lambda: spanlease.show(transfer)["late"], 60, 0.2)
    service.as_tenant(f"resume {transfer['id']}")
    done = spanlease.wait(transfer, timeout="60s")
    expect(spanlease.describe(done).startswith("succeeded, late: "), f"it is {spanlease.describe(done)}")
