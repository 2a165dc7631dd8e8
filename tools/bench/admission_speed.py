"""How fast a broker admits and re-plans on ESnet6 when its calendar is crowded."""

import json
import math
import os
import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from uuid import uuid4

from tools.rig import Cluster, Json, expect, peak_memory_mib, running, send, signature

from .table import Row

# For each number of bookings, what their mean rates add up to. About a tenth of requests are then refused.
DEMAND_BPS = {1000: 6.8e12, 10_000: 7.0e12}
MEASURED, CLIENTS = 2000, 4
Request = tuple[str, bytes]


class Broker(Cluster):
    """A broker on loopback, with one endpoint at each site. Every booking lies ahead, so no agent is needed."""

    def __init__(self, stack: ExitStack, esnet: Path) -> None:
        super().__init__(stack)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.start_broker(f"--listen 127.0.0.1:{self.port}")
        self.token = self.admin_token()
        # Nothing is due at the controller yet, so the broker's own port can stand for it.
        self.as_admin_json(f"controller register carrier --url http://127.0.0.1:{self.port}/none --secret-file secret")
        self.as_admin_json(f"topology import {esnet} --delay 2ms --controller carrier --out wan.toml")
        self.links: list[Json] = self.as_admin_json("topology apply wan.toml")["links"]
        self.as_admin_json("tenant create acme")
        self.weights: Counter[str] = Counter()
        for link in self.links:
            self.weights.update(dict.fromkeys(link["between"], link["capacity_bps"]))
        for site in self.weights:
            invite = {
                "endpoint": site,
                "site": site,
                "tenant": "acme",
                "max_rate_bps": 10**14,
                "max_files_per_s": 10**7,
            }
            self.call(self.connect(), "/invites", invite)

    def as_admin_json(self, line: str) -> Any:
        return json.loads(self.as_admin(f"--json {line}"))

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port)

    def call(self, connection: HTTPConnection, route: str, body: Json | bytes, **headers: str) -> Any:
        headers = {"authorization": f"Bearer {self.token}", "idempotency-key": os.urandom(16).hex(), **headers}
        answer = send(connection, "POST", route, body, headers)
        expect(answer.status < 300, f"{route} answered {answer.status}: {answer.text}")
        return answer.json()

    def report_link(self, link: str, up: bool) -> float:
        """The seconds until the broker has planned again and stored that."""
        body = json.dumps({"type": "link.changed", "link": link, "up": up})
        headers = signature((self.dir / "secret").read_text().strip(), body)
        started = time.monotonic()
        self.call(self.connect(), "/controllers/carrier/callbacks", body.encode(), **headers)
        return time.monotonic() - started


def requests(weights: Counter[str], mean_bps: float) -> Iterator[Request]:
    """Half are transfers and half reservations. Every window holds the same hour, tomorrow."""
    rng, noon = random.Random(1), datetime.now(timezone.utc) + timedelta(days=1)
    while True:
        source, destination = rng.choices(list(weights), list(weights.values()), k=2)
        if source == destination:
            continue
        before, after = rng.randint(0, 6 * 3600), rng.randint(3600, 6 * 3600)
        rate, seconds = max(round(rng.expovariate(1 / mean_bps)), 10**6), before + after
        body: Json = {"start": (noon - timedelta(seconds=before)).isoformat()}
        if rng.random() < 0.5:
            body |= {"endpoints": [source, destination], "rate_bps": rate, "duration_s": seconds}
            yield "/reservations", json.dumps(body | {"protect": rng.random() < 0.1}).encode()
        else:
            body["source"] = {"endpoint": source, "path": "/out"}
            body["destination"] = {"endpoint": destination, "path": f"/in/{uuid4()}"}
            yield "/transfers", json.dumps(body | {"size_bytes": rate * seconds // 8, "within_s": seconds}).encode()


def submit(broker: Broker, batch: list[Request]) -> list[tuple[float, str, Json]]:
    """Each request's seconds, route and answer."""
    connection, results = broker.connect(), []
    for route, body in batch:
        started = time.monotonic()
        answer = broker.call(connection, route, body)
        results.append((time.monotonic() - started, route, answer))
    return results


def measure(broker: Broker, stream: Iterator[Request], size: int, clients: int) -> tuple[list[float], int, float]:
    """The latencies, admissions and seconds of requests in batches. Each batch is cancelled, to keep the load level."""
    latencies: list[float] = []
    admissions, seconds = 0, 0.0
    while len(latencies) < MEASURED:
        batches = [[next(stream) for _ in range(size // 20 // clients)] for _ in range(clients)]
        started = time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            results = [result for part in pool.map(lambda batch: submit(broker, batch), batches) for result in part]
        seconds += time.monotonic() - started
        latencies += [took for took, _, _ in results]
        booked = [(f"{route}/{it['id']}/cancel", b"") for _, route, it in results if it["state"] != "refused"]
        admissions += len(submit(broker, booked))
    return sorted(latencies), admissions, seconds


def fill_and_measure(esnet: Path, size: int) -> list[str | float]:
    with running(Broker, esnet) as broker:
        stream, booked = requests(broker.weights, DEMAND_BPS[size] / size), 0
        crossings: Counter[str] = Counter()
        while booked < size:
            for _, _, answer in submit(broker, [next(stream) for _ in range(min(500, size - booked))]):
                if answer["state"] != "refused":
                    booked += 1
                    crossings.update((answer["pairs"][0] if "pairs" in answer else answer)["paths"][0]["links"])
        loads = sorted(link["peak_booked_bps"] / link["capacity_bps"] for link in broker.as_admin_json("link list"))
        latencies, admissions, _ = measure(broker, stream, size, 1)
        p99, median = (1000 * latencies[math.ceil(part * len(latencies)) - 1] for part in [0.99, 0.5])
        refused = 1 - admissions / len(latencies)
        _, admissions, seconds = measure(broker, stream, size, CLIENTS)
        link = crossings.most_common(1)[0][0]
        impact = broker.as_admin_json(f"link drain {link} --dry-run")
        replan = broker.report_link(link, up=False)
        if next(it for it in broker.as_admin_json("link list") if it["name"] == link)["peak_booked_bps"] != 0:
            raise RuntimeError(f"{link} is still booked after its failure")
        load = f"{sum(it >= 0.8 for it in loads)} of {len(loads)} links booked to 80% or more, {refused:.0%} refused"
        return [
            p99,
            f"p99 {p99:.1f} ms, median {median:.1f} ms; {load}",
            admissions / seconds,
            f"{admissions / seconds:.0f} a second, in {peak_memory_mib(broker.brokers[0].child.pid):.0f} MiB",
            replan,
            f"{replan:.2f} s, to move {impact['moved']} and put {impact['at_risk']} at risk",
        ]


def crowded(topologies: Path) -> Iterator[Row]:
    few, many = (fill_and_measure((topologies / "esnet6.json").resolve(), size) for size in DEMAND_BPS)
    cases = [
        ("An admission over REST, on ESnet6 with 10,000 bookings", "p99 50 ms", float(many[0]) <= 50),
        (f"Admissions there from {CLIENTS} clients, refusals not counted", "200 a second", float(many[2]) >= 200),
        ("A re-plan there after the most used link fails", "0.3 s", float(many[4]) <= 0.3),
    ]
    for index, (case, target, met) in enumerate(cases):
        yield Row(case, str(many[2 * index + 1]), f"with 1,000: {few[2 * index + 1]}", target, met)
