"""How much volume the planner admits on B4, against what a linear programme that knows the future could."""

import json
import random
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scipy.optimize import linprog
from scipy.sparse import coo_array

from tools.rig import BINARY, Json

from .table import Row

SLOT_S, ARRIVAL_SLOTS, SEEDS = 100, 24, 5
UNIT_BPS = 10**9
UNIT_BYTES = UNIT_BPS * SLOT_S // 8
TARGETS = {3: 0.99, 6: 0.96, 12: 0.89}


def workload(sites: list[str], per_slot: int, seed: int) -> list[Json]:
    """Poisson arrivals between random pairs, with windows of 2 to 12 slots."""
    rng = random.Random(seed)
    requests: list[Json] = []
    at = rng.expovariate(per_slot)
    while at < ARRIVAL_SLOTS:
        (source, destination), window = rng.sample(sites, 2), rng.randint(2, 12)
        volume = window * min(max(rng.expovariate(1 / 0.3), 0.02), 1.5)
        times = {"arrive_s": int(at) * SLOT_S, "deadline_s": (int(at) + window) * SLOT_S}
        size = round(volume * UNIT_BYTES)
        requests.append({"id": f"r{len(requests)}", "from": source, "to": destination, "size_bytes": size, **times})
        at += rng.expovariate(per_slot)
    return requests


def directed(topology: Json, request: Json, links: list[str]) -> list[tuple[str, str]]:
    """Each link of a path with the site at which it is entered. The path must join the request's sites."""
    ends = {link["name"]: link["between"] for link in topology["links"]}
    hops, site = [], request["from"]
    for link in links:
        hops.append((link, site))
        site = ends[link][1 - ends[link].index(site)]
    if site != request["to"]:
        raise RuntimeError(f"{links} does not lead to {request['to']}")
    return hops


def check(topology: Json, requests: list[Json], outcomes: list[Json]) -> None:
    """Every admitted volume is sent within its window, and no link carries more than it can."""
    changes: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
    for request, outcome in zip(requests, outcomes, strict=True):
        bits = sum(round((it["end_s"] - it["start_s"]) * 1000) * it["rate_bps"] for it in outcome["sent"]) / 1000
        inside = all(
            request["arrive_s"] <= it["start_s"] < it["end_s"] <= request["deadline_s"] for it in outcome["sent"]
        )
        if not inside or (bits >= 8 * request["size_bytes"]) != outcome["admitted"]:
            raise RuntimeError(f"a promise was broken: {request} {outcome}")
        for sent in outcome["sent"]:
            for hop in directed(topology, request, sent["links"]):
                changes[hop] += [(sent["start_s"], sent["rate_bps"]), (sent["end_s"], -sent["rate_bps"])]
    for hop, steps in changes.items():
        load = 0
        for at, step in sorted(steps):
            load += step
            if load > UNIT_BPS:
                raise RuntimeError(f"{hop} carries {load} bit/s at {at} s")


def bound(topology: Json, requests: list[Json], outcomes: list[Json]) -> float:
    """The most bytes that fit over the same paths, with every request known at once and parts of one counting."""
    limits = [request["size_bytes"] / UNIT_BYTES for request in requests]
    link_rows: dict[tuple[tuple[str, str], int], int] = {}
    rows, columns, count = [], [], 0
    for index, (request, outcome) in enumerate(zip(requests, outcomes, strict=True)):
        for hops in (directed(topology, request, path) for path in outcome["paths"]):
            for slot in range(request["arrive_s"] // SLOT_S, request["deadline_s"] // SLOT_S):
                used = [link_rows.setdefault((hop, slot), len(requests) + len(link_rows)) for hop in hops]
                rows += [index, *used]
                columns += [count] * (1 + len(used))
                count += 1
    matrix = coo_array(([1.0] * len(rows), (rows, columns)))
    solved = linprog([-1.0] * count, A_ub=matrix, b_ub=limits + [1.0] * len(link_rows), method="highs")
    if not solved.success:
        raise RuntimeError(solved.message)
    return -float(solved.fun) * UNIT_BYTES


def admitted(topologies: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        wan, asked = Path(scratch, "wan.toml"), Path(scratch, "requests.jsonl")
        flags = ["--capacity-unit", "Mbit/s", "--delay", "1ms", "--json"]
        imported = [BINARY, "topology", "import", str(topologies / "b4.json"), *flags]
        topology = json.loads(subprocess.check_output(imported, stderr=subprocess.DEVNULL))
        sites = [site["name"] for site in topology["sites"]]
        entry = '[[link]]\nname = "{name}"\nbetween = {between}\ncapacity = "1Gbit/s"\ndelay = "1ms"\n'
        entries = [f'[[site]]\nname = "{site}"\n' for site in sites] + [entry.format(**it) for it in topology["links"]]
        wan.write_text("".join(entries))
        for per_slot, target in TARGETS.items():
            shares = {"admitted": 0.0, "circuit_admitted": 0.0}
            for seed in range(SEEDS):
                requests = workload(sites, per_slot, seed)
                asked.write_text("".join(json.dumps(request) + "\n" for request in requests))
                simulate = [BINARY, "simulate", "--topology", str(wan), "--requests", str(asked), "--ideal", "--json"]
                lines = subprocess.check_output(simulate, stderr=subprocess.DEVNULL).splitlines()
                outcomes = [json.loads(line) for line in lines]
                check(topology, requests, outcomes)
                most = bound(topology, requests, outcomes)
                for key in shares:
                    taken = [request for request, outcome in zip(requests, outcomes, strict=True) if outcome[key]]
                    shares[key] += sum(request["size_bytes"] for request in taken) / most / SEEDS
            case = f"Admitted volume on B4 over the LP bound, {per_slot} arrivals a slot"
            beside = f"a circuit service: {shares['circuit_admitted']:.3f}"
            yield Row(case, f"{shares['admitted']:.3f}", beside, str(target), shares["admitted"] >= target)
