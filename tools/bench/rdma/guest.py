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
from pathlib import Path

from ..rig import BINARY, wait_for

Figures = dict[str, float]
CASES = {f"{rtt_ms}ms-{loss:g}%": (rtt_ms, loss) for rtt_ms in [4, 20] for loss in [0, 0.1, 1]}
FLAGS = {"plaintext": "--rdma-plaintext line --ports 4433-4439", "encrypted": "--ports 4440-4449"}
HOME = Path("/dev/shm/bench")
WARM_UP_S = 1
WINDOW_S = 3
NOISE_BYTES = 1 << 20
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

    def look() -> object:
        time.sleep(0.2)
        return check()

    wait_for(what, look, 120)


def words(line: str) -> list[str]:
    return [BINARY if word == "spanlease" else word for word in line.split()]


def run(line: str, home: Path = HOME) -> str:
    return subprocess.check_output(words(line), cwd=home, text=True, timeout=120)


@contextmanager
def running(line: str, home: Path = HOME) -> Iterator["subprocess.Popen[bytes]"]:
    with (home / "log").open("a") as log, subprocess.Popen(words(line), cwd=home, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def broker(home: Path) -> Iterator[int]:
    (home / "log").write_text("")
    with running("env -u DATABASE_URL spanlease server --dir broker --listen 127.77.0.1:7443", home) as server:
        eventually("the broker", lambda: "serving" in (home / "log").read_text())
        yield server.pid


def prepare(home: Path) -> None:
    """Runs on the host, since making a database takes the guest a minute."""
    (home / "wan.toml").write_text(TOPOLOGY)
    invites = [f"agent invite {mode}-{site} --site {site} --tenant acme" for mode in FLAGS for site in "ab"]
    with broker(home):
        for line in ["topology apply wan.toml", "tenant create acme", *invites]:
            run(f"spanlease --context broker/admin.context {line}", home)


def write_bw(queue_pairs: int) -> float:
    line = f"ib_write_bw -x 1 -q {queue_pairs} -D {WINDOW_S + 2 * WARM_UP_S} -f {WARM_UP_S}"
    line += " --report_gbits --output=bandwidth"
    with running(f"{line} -d rxe_b0") as server:
        eventually("ib_write_bw", lambda: run("ss -Hltn sport = :18515"))
        gbit = float(run(f"{line} -d rxe_a0 127.0.0.1"))
        server.wait(60)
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


def pour(client: socket.socket) -> None:
    with suppress(OSError), (HOME / "noise").open("rb") as noise:
        while True:
            os.sendfile(client.fileno(), noise.fileno(), 0, NOISE_BYTES)


def drain(sink: socket.socket, seconds: float) -> float:
    """MB/s, for about so long."""
    buffer, count, began = bytearray(1 << 20), 0, time.monotonic()
    while (took := time.monotonic() - began) < seconds:
        # The kernel counts the bytes and drops them.
        count += sink.recv_into(buffer, len(buffer), socket.MSG_TRUNC | socket.MSG_WAITALL)
    return count / took / 1e6


def forward(mode: str, broker_pid: int) -> float:
    """One TCP connection through a forward, which like ib_write_bw goes from memory to memory."""
    tenant = "spanlease --context acme.context"
    task = run(f"{tenant} reserve {mode}-a {mode}-b --rate 980Mbit/s --for 10m --wait -q").strip()
    with socket.create_server(("127.0.0.1", 7101)) as server:
        run(f"{tenant} forward {task} --listen {mode}-a=127.0.0.1:7100 --to {mode}-b=127.0.0.1:7101")
        with paused(broker_pid), socket.create_connection(("127.0.0.1", 7100)) as client:
            source = threading.Thread(target=pour, args=[client])
            source.start()
            with server.accept()[0] as sink:
                drain(sink, WARM_UP_S)
                rate = drain(sink, WINDOW_S)
                client.shutdown(socket.SHUT_RDWR)
            source.join()
    run(f"{tenant} cancel {task}")
    eventually("the rings to go", lambda: " pid " not in run("rdma resource show qp"))
    return rate


def measure(broker_pid: int, rtt_ms: int, loss: float) -> Figures:
    for device in ["a0", "b0"]:
        run(f"tc qdisc replace dev {device} root netem delay {rtt_ms / 2}ms loss {loss}% limit 100000")
    (HOME / "wan.toml").write_text(TOPOLOGY.replace('"2ms"', f'"{rtt_ms / 2}ms"'))
    run("spanlease --context broker/admin.context topology apply wan.toml")
    return {"one": write_bw(1), "eight": write_bw(8)} | {mode: forward(mode, broker_pid) for mode in FLAGS}


def main(prepared: str, *names: str) -> None:
    subprocess.run(["cp", "-aT", prepared, HOME], check=True)
    (HOME / "noise").write_bytes(os.urandom(NOISE_BYTES))
    results = {}
    with ExitStack() as stack:
        broker_pid = stack.enter_context(broker(HOME))
        for name, flags in ((f"{mode}-{site}", FLAGS[mode]) for mode in FLAGS for site in "ab"):
            line = f"spanlease agent run --dir {name} --invite {name}.invite --allow-net 127.0.0.1/32"
            stack.enter_context(running(f"{line} --transport rdma {flags}"))
        eventually("the agents", lambda: (HOME / "log").read_text().count("is connected") == 4)
        for name in names:
            results[name] = measure(broker_pid, *CASES[name])
            print(name, results[name], flush=True)
    Path("/run/out/figures.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
