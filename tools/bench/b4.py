"""Google's B4 with links of one unit, requests for it, and `spanlease simulate` with a check of its every answer."""

import json
import random
import subprocess
from collections import defaultdict
from pathlib import Path

from tools.rig import BINARY, Json

SLOT_S, ARRIVAL_SLOTS, SEEDS = 100, 24, 5
UNIT_BPS = 10**9
UNIT_BYTES = UNIT_BPS * SLOT_S // 8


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


def directed(
    topology: Json, request: Json, links: list[str], senders: list[str] | None = None
) -> list[tuple[str, str]]:
    """Each link of a path or a tree with the site at which it is entered. It must reach the request's destinations."""
    ends = {link["name"]: link["between"] for link in topology["links"]}
    hops, reached = [], [request["from"]]
    for index, link in enumerate(links):
        site = senders[index] if senders else reached[-1]
        if site not in reached:
            raise RuntimeError(f"{site} sends on {link} what it does not have")
        hops.append((link, site))
        reached.append(ends[link][1 - ends[link].index(site)])
    if not (set(request["to"]) <= set(reached) if senders else reached[-1] == request["to"]):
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
            for hop in directed(topology, request, sent["links"], sent.get("senders")):
                changes[hop] += [(sent["start_s"], sent["rate_bps"]), (sent["end_s"], -sent["rate_bps"])]
    for hop, steps in changes.items():
        load = 0
        for at, step in sorted(steps):
            load += step
            if load > UNIT_BPS:
                raise RuntimeError(f"{hop} carries {load} bit/s at {at} s")


class B4:
    def __init__(self, topologies: Path, scratch: Path) -> None:
        self.wan, self.asked = scratch / "wan.toml", scratch / "requests.jsonl"
        flags = ["--capacity-unit", "Mbit/s", "--delay", "1ms", "--json"]
        imported = [BINARY, "topology", "import", str(topologies / "b4.json"), *flags]
        self.topology = json.loads(subprocess.check_output(imported, stderr=subprocess.DEVNULL))
        self.sites: list[str] = [site["name"] for site in self.topology["sites"]]
        entry = '[[link]]\nname = "{name}"\nbetween = {between}\ncapacity = "1Gbit/s"\ndelay = "1ms"\n'
        links = [entry.format(**it) for it in self.topology["links"]]
        self.wan.write_text("".join([f'[[site]]\nname = "{site}"\n' for site in self.sites] + links))

    def simulate(self, requests: list[Json]) -> list[Json]:
        self.asked.write_text("".join(json.dumps(request) + "\n" for request in requests))
        line = [BINARY, "simulate", "--topology", str(self.wan), "--requests", str(self.asked), "--ideal", "--json"]
        outcomes = [json.loads(it) for it in subprocess.check_output(line, stderr=subprocess.DEVNULL).splitlines()]
        check(self.topology, requests, outcomes)
        return outcomes
