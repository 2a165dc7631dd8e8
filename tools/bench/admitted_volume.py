"""How much volume the planner admits on B4, against what a linear programme that knows the future could."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from scipy.optimize import linprog
from scipy.sparse import coo_array

from tools.rig import Json

from .b4 import B4, SEEDS, SLOT_S, UNIT_BYTES, directed, workload
from .table import Row

TARGETS = {3: 0.99, 6: 0.96, 12: 0.89}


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
        network = B4(topologies, Path(scratch))
        for per_slot, target in TARGETS.items():
            shares = {"admitted": 0.0, "circuit_admitted": 0.0}
            for seed in range(SEEDS):
                requests = workload(network.sites, per_slot, seed)
                outcomes = network.simulate(requests)
                most = bound(network.topology, requests, outcomes)
                for key in shares:
                    taken = [request for request, outcome in zip(requests, outcomes, strict=True) if outcome[key]]
                    shares[key] += sum(request["size_bytes"] for request in taken) / most / SEEDS
            case = f"Admitted volume on B4 over the LP bound, {per_slot} arrivals a slot"
            beside = f"a circuit service: {shares['circuit_admitted']:.3f}"
            yield Row(case, f"{shares['admitted']:.3f}", beside, str(target), shares["admitted"] >= target)
