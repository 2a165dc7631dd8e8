"""usage: python3 -m tools.soak [MINUTES [SEED]]. If it finds a fault, it keeps its directory with all the logs."""

import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import audit, faults
from .work import Books, Worker
from .world import World

WORKERS = 5


def soak(world: World, minutes: float, chance: random.Random) -> list[str]:
    books, calm, finish = Books(), threading.Event(), threading.Event()
    survivors = {"broker": world.cluster.brokers[0].child.pid, "agent": world.agents["aidc"].child.pid}
    gauges: dict[str, list[float]] = {}
    with ThreadPoolExecutor(WORKERS + len(faults.SERIES)) as pool:
        work = [pool.submit(Worker(world, books, random.Random(chance.random())).run, finish) for _ in range(WORKERS)]
        harm = [pool.submit(faults.inflict, world, it, random.Random(chance.random()), calm) for it in faults.SERIES]
        threads: list[Future[Any]] = [*work, *harm]
        until = time.monotonic() + 60 * minutes
        try:
            while time.monotonic() < until and not wait(threads, 2, FIRST_EXCEPTION).done:
                for name, pid in survivors.items():
                    gauges.setdefault(f"the {name}'s memory in MiB", []).append(audit.resident_mib(pid))
                    gauges.setdefault(f"the {name}'s descriptors", []).append(len(os.listdir(f"/proc/{pid}/fd")))
        finally:
            calm.set()
            finish.set()
        inflicted = sum((series.result() for series in harm), Counter[str]())
        for worker in work:
            worker.result()

    ends = Counter(f"{'reservations' if 'protect' in it else 'transfers'} {it['state']}" for it in books.tasks.values())
    for title, counts in [("Faults", inflicted), ("Tasks", ends)]:
        print(f"{title}: {', '.join(f'{count} {name}' for name, count in sorted(counts.items()))}")
    late = [it for it in books.tasks.values() if it.get("late") and it["finished_at"]]
    print(f"Late: {len(late)}. Compared: {sum(books.copied.values()) / 1e6:.0f} MB of copies", end="")
    print(f", {sum(books.echoed) / 1e6:.0f} MB of echoes")
    for task in late:
        print(f"{task['id']} was due at {task['deadline']}:", *world.story(task), sep="\n  ")
    for name, samples in gauges.items():
        print(f"By thirds, {name}: {', '.join(f'{value:.0f}' for value in audit.thirds(samples))}")
    return [
        *books.faults,
        *audit.leftovers(world),
        *audit.tasks(world, books),
        *audit.deadlines(books),
        *audit.metering(world, books),
        *(found for name, samples in gauges.items() for found in audit.growth(name, samples)),
        *(f"{log.name} has a panic" for log in world.dir.glob("*.log") if "panicked" in log.read_text()),
    ]


def main(minutes: str = "30", seed: str = "0") -> None:
    directory, chance = Path(tempfile.mkdtemp(prefix="spanlease-soak-")), random.Random(seed)
    print(f"Soaking for {minutes} minutes with seed {seed}, in {directory}", flush=True)
    with ExitStack() as stack:
        found = soak(World(stack, directory, chance), float(minutes), chance)
    if found:
        sys.exit("\n".join(["FAILED:", *found]))
    shutil.rmtree(directory)
    print("Every task is accounted for, all data verifies, nothing is left over, metering adds up, and memory is flat.")


main(*sys.argv[1:])
