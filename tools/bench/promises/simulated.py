"""Thousands of running transfers among agents that speak the real protocol, and only pretend to send."""

import asyncio
import base64
import json
import os
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import Process
from pathlib import Path
from typing import Any
from uuid import uuid4

from websockets.asyncio.client import ClientConnection, connect

from tools.bench.table import Row
from tools.rig import BALANCER_HOST, PORT, Client, Json, expect, from_now, peak_memory_mib, running, send, wait_for

from .layout import TwoSites, places

PROTOCOL = int(Path("model/protocol/src/message.rs").read_text().split("PROTOCOL: u32 = ")[1].split(";")[0])
AGENTS, SIZE = 200, 10**11
SETTLE_S, MEASURE_S, ADMISSIONS, ADMISSIONS_PER_S = 12, 40, 500, 20
FIGURES = dict.fromkeys(["packets", "hashing", "reading", "writing"], 2 * 10**10)
FIGURES |= dict.fromkeys(["reading_files", "writing_files", "listing"], 20_000)


@dataclass
class Job:
    grant: Json
    since: float
    sent_at: float = 0
    received: float = 0

    def report(self, now: float) -> Json:
        """It has had all that it was granted."""
        paths = self.grant["paths"]
        rate = sum(it["forward_bps"] for it in paths if it["allocated"]) if self.grant["work"]["admitted"] else 0
        self.received, self.since = self.received + rate * (now - self.since) / 8 / 1.04, now
        health = {"state": "up", "rate_bps": rate, "rtt_us": random.randrange(2000, 2400), "loss": 0, "lanes": 2}
        health |= {"mtu_bytes": 1500, "dialled": True, "sent_packets": int(self.received / 1400), "lost_packets": 0}
        received = min(int(self.received), SIZE)
        return {
            "type": "report",
            "grant": self.grant["id"],
            "attempt": self.grant["attempt"],
            "version": {key: self.grant[key] for key in ("epoch", "sequence")},
            "stage": "scanned",
            "tally": {"listed": 1, "needed_files": 1, "needed_bytes": SIZE, "received_bytes": received},
            "paths": [{"allocation": it["allocation"], "health": health, "delivered_bytes": received} for it in paths],
            "limited_by": "grant",
        }


class Agent:
    def __init__(self, socket: ClientConnection) -> None:
        self.socket, self.pace = socket, 0.2
        self.jobs: dict[str, Job] = {}

    async def say(self, kind: str, **fields: Any) -> None:
        await self.socket.send(json.dumps({"type": kind, **fields}))

    def take(self, signed: Json, now: float) -> Json | None:
        """Returns what the broker should hear at once."""
        if not signed["token"]:
            self.jobs.pop(signed["id"], None)
            return {"type": "stopped", "grant": signed["id"]}
        grant = json.loads(base64.urlsafe_b64decode(signed["token"].split(".")[1] + "=="))
        job = self.jobs.setdefault(signed["id"], Job(grant, now))
        is_news = not job.sent_at or any(grant[key] != job.grant[key] for key in ("paths", "work", "attempt", "epoch"))
        job.report(now)
        job.grant, job.sent_at = grant, now if is_news else job.sent_at
        return job.report(now) if is_news else None

    async def listen(self) -> None:
        async for text in self.socket:
            match json.loads(text):
                case {"type": "grants", "grants": grants}:
                    if statuses := [status for it in grants if (status := self.take(it, time.monotonic()))]:
                        await self.say("statuses", statuses=statuses, urgent=True)
                case {"type": "holds", "grants": grants}:
                    self.jobs = {id: job for id, job in self.jobs.items() if id in grants}
                case {"type": "pace", "every_ms": every_ms}:
                    self.pace = every_ms / 1000
                case {"type": "ping", "sent_at": sent_at}:
                    await self.say("pong", sent_at=sent_at, clock=from_now(0))
                case {"type": "measure"}:
                    await self.say("measured", figures=FIGURES)

    async def report(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            now = time.monotonic()
            if due := [job for job in self.jobs.values() if now >= job.sent_at + self.pace]:
                for job in due:
                    job.sent_at = now
                await self.say("statuses", statuses=[job.report(now) for job in due], urgent=False)


async def serve(address: str, number: int, token: str) -> None:
    url, headers = f"ws://{address}:{PORT}/v1/agents/connection", {"authorization": f"Bearer {token}"}
    async with connect(url, additional_headers=headers, proxy=None, ping_interval=None, open_timeout=60) as socket:
        agent = Agent(socket)
        hello: Json = {"protocol": PROTOCOL, "release": "simulated", "boot_id": str(uuid4())}
        hello |= {"addresses": [f"192.0.2.{1 + number}"], "first_port": 4433, "last_port": 4532}
        hello |= {"has_root": True, "read_only": False, "receive_buffer_bytes": 0, "send_buffer_bytes": 0}
        resources = {"host": str(uuid4()), "volume": str(uuid4()), "memory_bytes": 2**32, "max_tasks": 4096}
        await agent.say("hello", **hello, resources=resources)
        await asyncio.gather(agent.listen(), agent.report())


def serve_all(address: str, tokens: list[str]) -> None:
    async def gather() -> None:
        await asyncio.gather(*(serve(address, number, token) for number, token in enumerate(tokens)))

    asyncio.run(gather())


def enrol(sites: TwoSites, number: int) -> str:
    site = "ab"[number % 2]
    invite = sites.operator.call(
        "POST", "/invites", {"endpoint": f"p{number // 2}-{site}", "site": site, "tenant": "acme"}
    )
    key = f"sha256//{base64.b64encode(os.urandom(32)).decode()}"
    return str(Client(sites.address(BALANCER_HOST), invite["token"]).call("POST", "/agents", {"key": key})["token"])


def request(number: int) -> Json:
    """Half have a deadline. Together they would take more than the link has, so each arrival takes from another."""
    terms: Json = {"size_bytes": SIZE, "max_rate_bps": 10**8, "within_s": 86_400 + number if number % 2 else None}
    return places(f"p{number // 2 % (AGENTS // 2)}", f"/out/{number}", f"/in/{number}") | terms


def admissions(sites: TwoSites, first: int) -> list[float]:
    """The milliseconds of each. It is cancelled a second later, which keeps the load level."""
    times, tasks = [], []
    with closing(sites.tenant.connect()) as connection:
        for number in range(first, first + ADMISSIONS):
            began = time.monotonic()
            answer = send(connection, "POST", "/transfers", request(number), sites.tenant.headers)
            times.append((time.monotonic() - began) * 1000)
            expect(answer.status < 300 and answer.json()["quote"], f"it is not admitted: {answer.text}")
            tasks.append(answer.json()["id"])
            if len(tasks) > ADMISSIONS_PER_S:
                send(connection, "POST", f"/transfers/{tasks.pop(0)}/cancel", None, sites.tenant.headers)
            time.sleep(max(0, began + 1 / ADMISSIONS_PER_S - time.monotonic()))
    return times


def measure(count: int) -> tuple[float, float, str]:
    with running(TwoSites) as sites:
        sites.set_link(f"{count * 90}Mbit/s")
        agents = Process(
            target=serve_all, args=(sites.address(BALANCER_HOST), [enrol(sites, it) for it in range(AGENTS)])
        )
        agents.start()
        sites.stack.callback(agents.kill)
        wait_for("the agents", lambda: sites.metric(0, 'agents{state="online"}') == AGENTS, interval=0.5)
        for number in range(count):
            sites.tenant.call("POST", "/transfers", request(number))
        time.sleep(SETTLE_S)
        cores, sending = sum(sites.cores_used(MEASURE_S)), sites.states()["running"]
        times = admissions(sites, count)
        expect(agents.is_alive() and not sites.states()["failed"], f"agents or transfers were lost: {sites.states()}")
        memory = peak_memory_mib(sites.brokers[0].child.pid)
    return (
        cores,
        statistics.quantiles(times, n=100)[98],
        f"median {statistics.median(times):.1f} ms; {sending:,} sending; {memory:.0f} MiB",
    )


def simulated(_data: Path) -> Iterator[Row]:
    (few, few_p99, _), (many, p99, more) = measure(200), measure(2000)
    case = f"An admission among 2,000 running transfers and {AGENTS} simulated agents"
    yield Row(case, f"p99 {p99:.1f} ms, {more}", f"among 200: p99 {few_p99:.1f} ms", "p99 50 ms", p99 <= 50)
    result = f"{many:.2f} of a core, {many / few:.1f}x"
    yield Row("The broker and its database with those 2,000", result, f"with 200: {few:.2f}", "12x", many <= 12 * few)
