"""One broker with 500 agents and 200 event streams: its reads, another tenant's flood, and a takeover."""

import json
import os
import random
import re
import selectors
import signal
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tools.rig import BALANCER_HOST, PORT, Client, Replicated, cpu_seconds, from_now, peak_memory_mib, running, wait_for

from .table import Row, run_table

TENANTS, ENDPOINTS, STREAMS = 20, 25, 200
READ_FOR_S, CHANGES_PER_S, FLOOD_CONNECTIONS, TRIALS = 15, 20, 256, 3
# Hundreds of agents on one machine would only measure each other.
DECLARED = "--max-rate 10Gbit/s --max-files-per-s 2000"
WAN = "[[site]]\nname='a'\n[[site]]\nname='b'\n[[link]]\nname='ab'\nbetween=['a','b']\ncapacity='100Gbit/s'\ndelay='1ms'\n"


def booking(days: int) -> dict[str, object]:
    return {"endpoints": ["e0", "e1"], "rate_bps": 10**7, "start": from_now(days * 86_400), "duration_s": 3600}


class Load(Replicated):
    """Every tenant has an agent on each of its endpoints, and follows some reservations that keep changing."""

    def __init__(self, stack: ExitStack) -> None:
        super().__init__(stack)
        self.add_broker()
        self.apply_topology(WAN)
        self.tenants = [self._add_tenant(number) for number in range(TENANTS)]
        self.wait_for_agents()
        owners = [self.tenants[number % TENANTS] for number in range(STREAMS)]
        self.followed = [(owner, owner.call("POST", "/reservations", booking(1))["id"]) for owner in owners]
        self.streams = stack.enter_context(selectors.DefaultSelector())
        self.stopping, self.changes, self.heard = threading.Event(), 0, 0
        for job in (self._listen, self._change):
            thread = threading.Thread(target=job)
            thread.start()
            stack.callback(thread.join)
        stack.callback(self.stopping.set)

    def _add_tenant(self, number: int) -> Client:
        self.as_admin(f"tenant create t{number}")
        for index in range(ENDPOINTS):
            name = f"t{number}-e{index}"
            self.invite(name, "ab"[index % 2], endpoint=f"e{index}", tenant=f"t{number}", flags=DECLARED)
            (self.dir / f"{name}.root").mkdir()
            own = self.address(1 + index)
            ports = f"{5000 + 10 * number}-{5009 + 10 * number}"
            self.start_agent(name, f"--root {name}.root --bind {own} --advertise {own} --ports {ports}")
        return self.client(f"t{number}.context")

    def wait_for_agents(self) -> None:
        """Until every agent has been heard from anew."""
        since = self.sql("SELECT now()")
        heard = f"SELECT count(*) FROM agents WHERE connection_id IS NOT NULL AND last_seen_at > '{since}'"
        while int(wait_for("the database", lambda: self.sql(heard))) < TENANTS * ENDPOINTS:
            if self.sql(f"SELECT now() > '{since}'::timestamptz + '2 min'") == "t":
                raise TimeoutError("some agents stay away")
            time.sleep(0.2)

    def _follow(self, owner: Client, task: str) -> None:
        stream = socket.create_connection((self.address(BALANCER_HOST), PORT))
        head = f"GET /v1/reservations/{task}/events HTTP/1.1\r\nhost: broker\r\nconnection: close\r\n"
        stream.sendall(f"{head}authorization: {owner.headers['authorization']}\r\n\r\n".encode())
        self.streams.register(stream, selectors.EVENT_READ, (owner, task))

    def _listen(self) -> None:
        """A stream that ends is opened again."""
        ended = list(self.followed)
        while not self.stopping.wait(0.02):
            while ended:
                self._follow(*ended.pop())
            for key, _ in self.streams.select(0):
                assert isinstance(key.fileobj, socket.socket)
                try:
                    data = key.fileobj.recv(1 << 16)
                except ConnectionError:
                    data = b""
                self.heard += data.count(b"event: reservation")
                if not data:
                    self.streams.unregister(key.fileobj)
                    key.fileobj.close()
                    ended.append(key.data)

    def _change(self) -> None:
        while not self.stopping.wait(1 / CHANGES_PER_S):
            owner, task = self.followed[self.changes % STREAMS]
            owner.call("PATCH", f"/reservations/{task}", {"rate_bps": 10**7 + 1000 * (self.changes + 1)})
            self.changes += 1

    def read(self) -> list[float]:
        """The milliseconds of each read, by every tenant but the last, which may be flooding."""
        rng, times, until = random.Random(1), [], time.monotonic() + READ_FOR_S
        readers = [(owner, task) for owner, task in self.followed if owner is not self.tenants[-1]]
        with closing(self.tenants[0].connect()) as connection:
            while (began := time.monotonic()) < until:
                owner, task = rng.choice(readers)
                route = rng.choice([f"/v1/reservations/{task}", "/v1/reservations", "/v1/endpoints"])
                connection.request("GET", route, headers=owner.headers)
                response = connection.getresponse()
                response.read()
                times.append((time.monotonic() - began) * 1000)
                if response.status != 200:
                    raise RuntimeError(f"{route} answered {response.status}")
        return times

    @contextmanager
    def flood(self) -> Iterator[list[str]]:
        """The last tenant asks for quotes as fast as it can. Afterwards the list holds how many it got a second."""
        body, header = json.dumps(booking(2) | {"dry_run": True}), self.tenants[-1].headers["authorization"]
        script = self.dir / "flood.lua"
        script.write_text(f"wrk.method = 'POST'\nwrk.body = '{body}'\nwrk.headers.authorization = '{header}'\n")
        url = f"http://{self.address(BALANCER_HOST)}:{PORT}/v1/reservations"
        words = f"wrk -t1 -c{FLOOD_CONNECTIONS} -d{READ_FOR_S + 1}s --timeout=15s -s {script} {url}".split()
        rate: list[str] = []
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as wrk:
            yield rate
            rate += re.findall(r"Requests/sec:\s*(\d+)", wrk.communicate()[0])


def spread(times: list[float]) -> tuple[str, float]:
    p99 = statistics.quantiles(times, n=100)[98]
    return f"p99 {p99:.1f} ms, median {statistics.median(times):.1f} ms, of {len(times):,}", p99


def reads(load: Load) -> Iterator[Row]:
    broker = load.brokers[0].child.pid
    wait_for("the streams", lambda: load.heard >= STREAMS)
    cpu, changes, heard = cpu_seconds(broker), load.changes, load.heard
    time.sleep(5)
    idle = f"without the reads it uses {(cpu_seconds(broker) - cpu) / 5:.0%} of a core"
    text, p99 = spread(load.read())
    idle += f"; {load.heard - heard} updates were streamed for {load.changes - changes} changes"
    yield Row("Reads, with 500 agents and 200 event streams on one broker", text, idle, "p99 50 ms", p99 < 50)
    with load.flood() as rate:
        text, p99 = spread(load.read())
    beside = f"it gets {rate[0]} quotes a second; the broker peaks at {peak_memory_mib(broker):.0f} MiB"
    yield Row(f"The same while another tenant floods it on {FLOOD_CONNECTIONS} connections", text, beside, "", None)


@contextmanager
def watched_transfer(load: Load, name: str) -> Iterator[list[float]]:
    """Runs a transfer of 20 Mbit/s. The list grows by each wait for more of its file."""
    source, owner = load.dir / "t0-e0.root/file", load.tenants[0]
    if not source.exists():
        source.write_bytes(os.urandom(200_000_000))
    ends = {"source": {"endpoint": "e0", "path": "/file"}, "destination": {"endpoint": "e1", "path": f"/{name}"}}
    task = owner.call("POST", "/transfers", ends | {"max_rate_bps": 20 * 10**6, "within_s": 3600})["id"]
    staged = wait_for("a byte", lambda: next((load.dir / f"t0-e1.root/{name}").glob(".span*/*/*.1"), None))
    waits, done = list[float](), threading.Event()

    def watch() -> None:
        size, since = 0, time.monotonic()
        while not done.wait(0.01):
            waits.append(time.monotonic() - since)
            if staged.stat().st_size > size:
                size, since = staged.stat().st_size, time.monotonic()

    wait_for("its rate", lambda: staged.stat().st_size > 1_000_000)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield waits
    finally:
        done.set()
        watcher.join()
    owner.call("POST", f"/transfers/{task}/cancel")


def takeovers(load: Load) -> Iterator[Row]:
    load.add_broker()
    for fault, how in [("is killed", signal.SIGKILL), ("stalls", signal.SIGSTOP)]:
        planning, back, stalls = [], [], list[float]()
        for trial in range(TRIALS):
            leader = load.leader()
            with watched_transfer(load, f"{how.value}-{trial}") as waits:
                epoch, began = load.sql("SELECT epoch FROM planner"), time.monotonic()
                load.brokers[leader].child.send_signal(how)
                while load.sql("SELECT epoch FROM planner") == epoch and time.monotonic() < began + 60:
                    time.sleep(0.05)
                planning.append(time.monotonic() - began)
                load.wait_for_agents()
                back.append(time.monotonic() - began)
            stalls += waits
            load.brokers[leader].end()
            load.restart_broker(leader)
        took = f"the other plans after {max(planning):.2f} s at worst"
        beside = f"all agents are heard again after {max(back):.1f} s; a transfer waits {max(stalls) * 1000:.0f} ms"
        yield Row(
            f"The planning broker {fault} under that load, {TRIALS} trials", took, beside, "5 s", max(planning) < 5
        )


def cases(_: Path) -> Iterator[Row]:
    with running(Load) as load:
        yield from reads(load)
        yield from takeovers(load)


if __name__ == "__main__":
    run_table("make bench-load", [cases], Path(), publishes=True)
