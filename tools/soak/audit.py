"""What must hold once the faults have stopped. Each check yields what is wrong."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from tools.rig import Json, wait_for

from .cluster import SITES, SoakCluster
from .work import Records

# Two brokers' clocks may be this far apart.
SKEW_S = 4


def thirds(samples: list[float]) -> list[float]:
    """The least of each. The work in hand comes and goes above that, and a leak raises it."""
    return [min(samples[len(samples) * n // 3 : len(samples) * (n + 1) // 3]) for n in range(3)]


def growth(name: str, samples: list[float]) -> Iterator[str]:
    """The first third is for warming up."""
    _, middle, last = thirds(samples)
    if last > 1.1 * middle + 4:
        yield f"{name} has grown from {middle:.0f} to {last:.0f}"


def tasks(cluster: SoakCluster, records: Records) -> Iterator[str]:
    listed = {it["id"]: it for kind in ("/transfers", "/reservations") for it in cluster.tenant.items(kind)}
    for task in listed.keys() ^ records.tasks.keys():
        yield f"{task} is known only to the {'broker' if task in listed else 'tenant'}"
    for task in listed.keys() & records.tasks.keys():
        state, seen = listed[task]["state"], records.tasks[task]["state"]
        if state != seen:
            yield f"{task} had ended {seen}, and is now {state}"
        if state not in ("succeeded", "refused") and not (state == "cancelled" and task in records.cancelled):
            yield f"{task} is {state}: {listed[task].get('error') or listed[task].get('notice')}"
    if not records.copied or not records.echoed:
        yield "no transfer has succeeded, or no forward has carried anything"


def deadlines(records: Records) -> Iterator[str]:
    """Faults can make a transfer late, but never without the broker saying so."""
    for task in records.copied:
        it = records.tasks[task]
        due = it.get("deadline")
        if due and datetime.fromisoformat(it["finished_at"]) > datetime.fromisoformat(due) and not it["late"]:
            yield f"{task} ended at {it['finished_at']}, after its deadline of {due}, and is not marked late"


def leftovers(cluster: SoakCluster) -> Iterator[str]:
    def staging() -> list[Path]:
        return [path for site in SITES for path in cluster.root(site).glob("copies/*/.spanlease*")]

    remains: list[tuple[str, Callable[[], object]]] = [
        ("allocations at the controller", lambda: cluster.lab.status()["allocations"]),
        ("tasks that hold something", lambda: cluster.sql("SELECT id FROM tasks WHERE live")),
        ("unknown allocations", lambda: next(cluster.operator.items("/controllers"))["unknown_allocations"]),
        ("staging", staging),
    ]
    for what, left in remains:
        try:
            wait_for(what, lambda: not left(), 120)  # noqa: B023
        except TimeoutError:
            yield f"{what} are left: {left()}"


def seconds(task: Json) -> float:
    began, ended = (datetime.fromisoformat(task[key]) for key in ("created_at", "finished_at"))
    return (ended - began).total_seconds()


def metering(cluster: SoakCluster, records: Records) -> Iterator[str]:
    # A statement counts up to the present of the broker that answers, whose clock may be behind the planner's.
    last = max(datetime.fromisoformat(it["finished_at"] or it["created_at"]) for it in records.tasks.values())
    wait_for("every clock to pass the last task's end", lambda: time.time() > last.timestamp() + SKEW_S)
    delivered, reserved = dict.fromkeys(records.tasks, 0), dict.fromkeys(records.tasks, 0)
    for month in {
        task[key][:7] for task in records.tasks.values() for key in ("created_at", "finished_at") if task[key]
    }:
        statement = cluster.tenant.get(f"/statements/{month}")
        lines = list(cluster.tenant.items(f"/statements/{month}/lines"))
        for key in ("delivered_bytes", "reserved_bit_seconds"):
            sums = [statement[key], *(sum(it[key] for it in part) for part in (lines, statement["days"]))]
            if len(set(sums)) > 1:
                yield f"{month}: the statement, its lines and its days have {sums} {key}"
        charged = sum(Decimal(money["amount"]) for line in lines for money in line["charges"])
        if not 0 < charged == sum(Decimal(money["amount"]) for money in statement["totals"]):
            yield f"{month}: the lines charge {charged}, and the statement {statement['totals']}"
        for line in lines:
            delivered[line["task_id"]] += line["delivered_bytes"]
            reserved[line["task_id"]] += line["reserved_bit_seconds"]
    for task, size in records.copied.items():
        if delivered[task] != size:
            yield f"{task} copied {size} bytes, and is metered at {delivered[task]}"
    if sum(reserved[task] for task in records.copied) < 8 * sum(records.copied.values()):
        yield "the transfers have moved more than is metered as reserved"
    for task, it in records.tasks.items():
        if "protect" in it and it["finished_at"]:
            most = records.highest_rates[task] * (2 if it["protect"] else 1) * (seconds(it) + SKEW_S)
            if reserved[task] > (0 if it["state"] == "refused" else most):
                yield f"{task} is metered at {reserved[task]} bit-seconds, which is more than it booked"
