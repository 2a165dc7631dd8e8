"""The part of the RDMA benchmark that runs in the guest, on its first link."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

from tools.rig import LOCAL, Cluster, expect, running, wait_for

from ..files import write_large_file

Figures = dict[str, float]
CASES = {f"{rtt_ms}ms-{loss:g}%": (rtt_ms, loss) for rtt_ms in [4, 20] for loss in [0, 0.1, 1]}
FLAGS = {"plaintext": "--rdma-plaintext line --ports 4433-4439", "encrypted": "--ports 4440-4449"}
HOME = Path("/dev/shm/bench")
WARM_UP_S = 1
WINDOW_S = 3
PAYLOAD_BYTES = 1 << 20
COPY_MIB = 600
TOPOLOGY = """
site = [{ name = "a" }, { name = "b" }]
[[link]]
name = "line"
between = ["a", "b"]
capacity = "1Gbit/s"
delay = "2ms"
addresses = ["10.77.0.1", "10.77.0.2"]
"""


def eventually(what: str, check: Callable[[], object]) -> None:
    """Looks rarely, since looking costs the guest dearly."""
    wait_for(what, check, 120, 0.2)


class Guest(Cluster):
    def __init__(self, stack: ExitStack, home: Path, address: str = "127.77.0.1") -> None:
        super().__init__(stack, home)
        # The admin context of a prepared directory is there already, so only the log shows this start.
        self.write("broker0.log", "")
        self.broker = self.start_broker(f"--listen {address}:7443")
        eventually("the broker", lambda: "serving" in self.broker.log.read_text())


def prepare(home: Path) -> None:
    """Runs on the host, since making a database takes the guest a minute."""
    with running(Guest, home) as guest:
        guest.apply_topology(TOPOLOGY)
        guest.as_admin("tenant create acme")
        for mode, site in product(FLAGS, "ab"):
            guest.invite(f"{mode}-{site}", site)


def write_bw(guest: Guest, queue_pairs: int) -> float:
    line = f"ib_write_bw -x 1 -q {queue_pairs} -D {WINDOW_S + 2 * WARM_UP_S} -f {WARM_UP_S}"
    line += " --report_gbits --output=bandwidth"
    server = guest.serve("ib_write_bw", LOCAL, f"{line} -d rxe_b0")
    eventually("ib_write_bw", lambda: guest.listens(LOCAL, 18515))
    gbit = float(guest.run(LOCAL, f"{line} -d rxe_a0 127.0.0.1"))
    server.child.wait(60)
    return gbit * 125


def descendants(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(it for task in tasks for child in task.read_text().split() for it in descendants(int(child)))]


@contextmanager
def paused(pid: int) -> Iterator[None]:
    """The broker and its database belong on another host. Here they would take a third of the processor."""
    pids = descendants(pid)
    try:
        for each in pids:
            os.kill(each, signal.SIGSTOP)
        yield
    finally:
        for each in pids:
            with suppress(ProcessLookupError):
                os.kill(each, signal.SIGCONT)


def stream(client: socket.socket) -> None:
    with suppress(OSError), (HOME / "payload").open("rb") as payload:
        while True:
            os.sendfile(client.fileno(), payload.fileno(), 0, PAYLOAD_BYTES)


def drain(sink: socket.socket, seconds: float) -> float:
    """MB/s, for about so long."""
    buffer, count, began = bytearray(1 << 20), 0, time.monotonic()
    while (took := time.monotonic() - began) < seconds:
        # The kernel counts the bytes and drops them.
        count += sink.recv_into(buffer, len(buffer), socket.MSG_TRUNC | socket.MSG_WAITALL)
    return count / took / 1e6


def forward(guest: Guest, mode: str) -> float:
    """One TCP connection through a forward, which like ib_write_bw goes from memory to memory."""
    task = guest.as_tenant(f"reserve {mode}-a {mode}-b --rate 980Mbit/s --for 10m --wait -q").strip()
    with socket.create_server(("127.0.0.1", 7101)) as server:
        guest.as_tenant(f"forward {task} --listen {mode}-a=127.0.0.1:7100 --to {mode}-b=127.0.0.1:7101")
        with paused(guest.broker.child.pid), socket.create_connection(("127.0.0.1", 7100)) as client:
            source = threading.Thread(target=stream, args=[client])
            source.start()
            with server.accept()[0] as sink:
                drain(sink, WARM_UP_S)
                rate = drain(sink, WINDOW_S)
                client.shutdown(socket.SHUT_RDWR)
            source.join()
    guest.as_tenant(f"cancel {task}")
    eventually("the queue pairs to go", lambda: " pid " not in guest.run(LOCAL, "rdma resource show qp"))
    return rate


def copy(guest: Guest, mode: str) -> float:
    """By how fast the file grows where it is staged."""

    def staged() -> int:
        return sum(file.stat().st_blocks * 512 for file in (HOME / "b").glob(f"{mode}/.spanlease-*/*/*"))

    task = guest.as_tenant(f"copy {mode}-a:/set {mode}-b:/{mode} --compress off -q").strip()
    eventually("the copy", lambda: staged() > PAYLOAD_BYTES)
    with paused(guest.broker.child.pid):
        time.sleep(WARM_UP_S)
        before, began = staged(), time.monotonic()
        time.sleep(WINDOW_S)
        rate = (staged() - before) / (time.monotonic() - began) / 1e6
    expect(rate > 0, "the copy has stalled, or has ended too soon")
    guest.as_tenant(f"cancel {task}")
    eventually(
        "the queue pairs and the file to go",
        lambda: not staged() and " pid " not in guest.run(LOCAL, "rdma resource show qp"),
    )
    return rate


def measure(guest: Guest, rtt_ms: int, loss: float) -> Figures:
    for device in ["a0", "b0"]:
        guest.run(LOCAL, f"tc qdisc replace dev {device} root netem delay {rtt_ms / 2}ms loss {loss}% limit 100000")
    guest.apply_topology(TOPOLOGY.replace('"2ms"', f'"{rtt_ms / 2}ms"'))
    figures = {"one": write_bw(guest, 1), "eight": write_bw(guest, 8)} | {mode: forward(guest, mode) for mode in FLAGS}
    return figures | {f"{mode} copy": copy(guest, mode) for mode in FLAGS if loss == 0}


def main(prepared: str, *names: str) -> None:
    subprocess.run(["cp", "-aT", prepared, HOME], check=True)
    (HOME / "payload").write_bytes(os.urandom(PAYLOAD_BYTES))
    write_large_file(HOME / "a/set/file", COPY_MIB)
    (HOME / "b").mkdir()
    results = {}
    with running(Guest, HOME) as guest:
        for mode, site in product(FLAGS, "ab"):
            guest.start_agent(
                f"{mode}-{site}", f"--root {site} --allow-net 127.0.0.1/32 --transport rdma {FLAGS[mode]}"
            )
        eventually("the agents", lambda: all("is connected" in it.log.read_text() for it in guest.agents.values()))
        for name in names:
            results[name] = measure(guest, *CASES[name])
            print(name, results[name], flush=True)
    Path("/run/out/figures.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
