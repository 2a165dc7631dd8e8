"""usage: python3 -m tools.soak [MINUTES [SEED]]. If it finds a fault, it keeps its directory with all the logs."""

import ctypes
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from tools.rig import Json, memory_mib, running

from . import audit, faults
from .cluster import SoakCluster
from .work import Records, Worker

WORKERS = 5
PR_SET_THP_DISABLE = 41


def kind_of(task: Json) -> str:
    return "reservations" if "protect" in task else "trees" if task["destinations"] else "transfers"


def soak(cluster: SoakCluster, minutes: float, rng: random.Random) -> list[str]:
    records, stop_faults, stop_work = Records(), threading.Event(), threading.Event()
    never_killed = {"broker": cluster.brokers[0].child.pid, "agent": cluster.agents["aidc"].child.pid}
    gauges: dict[str, list[float]] = {}
    with ThreadPoolExecutor(WORKERS + len(faults.SERIES)) as pool:
        work = [
            pool.submit(Worker(cluster, records, random.Random(rng.random())).run, stop_work) for _ in range(WORKERS)
        ]
        injectors = [
            pool.submit(faults.inject, cluster, it, random.Random(rng.random()), stop_faults) for it in faults.SERIES
        ]
        threads: list[Future[Any]] = [*work, *injectors]
        until = time.monotonic() + 60 * minutes
        try:
            while time.monotonic() < until and not wait(threads, 2, FIRST_EXCEPTION).done:
                for name, pid in never_killed.items():
                    # The rest is the binary's own pages, which the kernel drops and reads again as it likes.
                    gauges.setdefault(f"the {name}'s memory in MiB", []).append(memory_mib(pid, "RssAnon"))
                    gauges.setdefault(f"the {name}'s descriptors", []).append(len(os.listdir(f"/proc/{pid}/fd")))
        finally:
            stop_faults.set()
            stop_work.set()
        injected = sum((series.result() for series in injectors), Counter[str]())
        for worker in work:
            worker.result()

    ends = Counter(f"{kind_of(it)} {it['state']}" for it in records.tasks.values())
    for title, counts in [("Faults", injected), ("Tasks", ends)]:
        print(f"{title}: {', '.join(f'{count} {name}' for name, count in sorted(counts.items()))}")
    late = [it for it in records.tasks.values() if it.get("late") and it["finished_at"]]
    print(f"Late: {len(late)}. Compared: {sum(records.copied.values()) / 1e6:.0f} MB of copies", end="")
    print(f", {sum(records.echoed) / 1e6:.0f} MB of echoes")
    for task in late:
        print(f"{task['id']} was due at {task['deadline']}:", *cluster.timeline(task), sep="\n  ")
    for name, samples in gauges.items():
        print(f"By thirds, {name}: {', '.join(f'{value:.0f}' for value in audit.thirds(samples))}")
    return [
        *records.faults,
        *audit.leftovers(cluster),
        *audit.tasks(cluster, records),
        *audit.deadlines(records),
        *audit.metering(cluster, records),
        *(found for name, samples in gauges.items() for found in audit.growth(name, samples)),
        *(f"{log.name} has a panic" for log in cluster.dir.glob("*.log") if "panicked" in log.read_text()),
    ]


def main(minutes: str = "30", seed: str = "0") -> None:
    directory, rng = Path(tempfile.mkdtemp(prefix="spanlease-soak-")), random.Random(seed)
    print(f"Soaking for {minutes} minutes with seed {seed}, in {directory}", flush=True)
    # Huge pages round a broker's small heap up threefold, by more and less as it is purged, and would hide a leak.
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    with running(SoakCluster, directory, rng) as cluster:
        found = soak(cluster, float(minutes), rng)
    if found:
        sys.exit("\n".join(["FAILED:", *found]))
    shutil.rmtree(directory)
    print("Every task is accounted for, all data verifies, nothing is left over, metering adds up, and memory is flat.")


main(*sys.argv[1:])
