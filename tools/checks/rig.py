"""A broker, a tenant and two agents on loopback, each process under a memory cap."""

import base64
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from tools.bench.rig import BINARY, peak_memory_mib, wait_for

from .neighbour import neighbour

Json = dict[str, Any]
CAP_MIB = 512
CAPPED = ["prlimit", f"--data={CAP_MIB << 20}"]
BROKER = ("127.0.0.1", 7443)
URL = f"http://{BROKER[0]}:{BROKER[1]}"
ENDPOINTS = ["hq", "aidc"]
LINK = {"name": "north", "between": ENDPOINTS, "capacity_bps": 10**9, "delay_us": 1000}
TOPOLOGY: Json = {"sites": [{"name": site} for site in ENDPOINTS], "links": [LINK]}
COPY = {"source": {"endpoint": "hq", "path": "/samples"}, "destination": {"endpoint": "aidc", "path": "/copy"}}
PAIR = {"source": "hq", "destination": "aidc"}
RESERVATION = {"endpoints": ENDPOINTS, "rate_bps": 10**7, "duration_s": 86_400}


class Failed(Exception):
    pass


@dataclass
class Answer:
    status: int
    text: str
    cookie: str = ""


def ensure(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def ensure_isolated() -> None:
    """The broker dials whatever URL it is given, and the checks make some up."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"] or subprocess.check_output(["ss", "-Hltun"]):
        sys.exit("This runs only in a network namespace of its own: use tools/scripts/isolate.sh, as the Makefile does")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("DATABASE_URL", "SPANLEASE_CONTEXT"):
            del os.environ[name]


def new_pin() -> str:
    return f"sha256//{base64.b64encode(os.urandom(32)).decode()}"


class Rig:
    """`operator` and `tenant` are tokens. Each endpoint's root is the directory of its name in `dir`."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spanlease-check-")))
        self.neighbour = stack.enter_context(neighbour())
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.start("broker", f"server --dir broker --listen {BROKER[0]}:{BROKER[1]} --webhook-allow-net 127.0.0.1/32")
        context = self.dir / "broker/admin.context"
        wait_for("the broker", context.exists, 120)
        self.operator: str = json.loads(context.read_text())["token"]
        self.do("PUT /topology", TOPOLOGY, self.operator)
        self.tenant: str = self.do("POST /tenants", {"name": "acme"}, self.operator)["token"]
        self.write("acme.context", json.dumps({"version": 1, "url": URL, "token": self.tenant}))
        self.write("hq/samples/file", os.urandom(1 << 20))
        for name in ENDPOINTS:
            self.add_agent(name, name)

    def write(self, name: str, content: str | bytes) -> str:
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def start(self, name: str, line: str) -> None:
        with (self.dir / f"{name}.log").open("w") as log:
            process = subprocess.Popen([*CAPPED, BINARY, *line.split()], cwd=self.dir, stdout=log, stderr=log)
        self.processes[name] = process
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)

    def add_agent(self, name: str, site: str, flags: str = "") -> None:
        invite = self.do("POST /invites", {"endpoint": name, "site": site, "tenant": "acme"}, self.operator)
        self.write(f"{name}.invite", json.dumps({"version": 1, "url": URL, "token": invite["token"]}))
        (self.dir / name).mkdir(exist_ok=True)
        own = f"--dir {name}.agent --invite {name}.invite --root {name}"
        self.start(name, f"agent run {own} --allow-net 127.0.0.1/32 --transport quic {flags}")
        wait_for(f"agent {name}", lambda: name in self.online())

    def online(self) -> set[str]:
        return {it["name"] for it in self.do("GET /endpoints?limit=500")["items"] if it["online"]}

    def ask(self, request: str, body: object = None, token: str = "", **headers: str) -> Answer:
        """`request` is a method and a path below /v1. It is the tenant's, unless a token or a cookie is given."""
        method, path = request.split(" ")
        own = {name.replace("_", "-"): value for name, value in headers.items()} | {"content-type": "application/json"}
        if "cookie" not in own:
            own["authorization"] = f"Bearer {token or self.tenant}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
        connection = HTTPConnection(*BROKER, timeout=60)
        try:
            # The broker may answer and hang up before it has been sent everything.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, f"/v1{path}", data, own)
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.getheader("set-cookie", "").split(";")[0])
        finally:
            connection.close()

    def do(self, request: str, body: object = None, token: str = "") -> Any:
        answer = self.ask(request, body, token)
        ensure(answer.status < 300, f"{request[:100]} was answered with {answer.status}: {answer.text}")
        return json.loads(answer.text or "null")

    def reaches(self, path: str, *states: str) -> Json:
        def arrived() -> Json | None:
            task: Json = self.do(f"GET {path}")
            return task if task["state"] in states else None

        return wait_for(f"{path} to be {' or '.join(states)}", arrived)

    def peaks(self) -> str:
        return ", ".join(f"{name} {peak_memory_mib(it.pid):.0f} MiB" for name, it in self.processes.items())

    def ensure_unharmed(self) -> None:
        for name, process in self.processes.items():
            log = (self.dir / f"{name}.log").read_text().splitlines()
            faults = [line for line in log if " ERROR " in line or "panicked" in line]
            ensure(process.poll() is None, f"{name} has died: " + "\n".join(log[-10:]))
            ensure(not faults, f"{name} has logged faults: " + "\n".join(faults[:10]))
        ensure(self.online() >= set(ENDPOINTS), "an agent is no longer connected")


@contextmanager
def running() -> Iterator[Rig]:
    with ExitStack() as stack:
        rig = Rig(stack)
        try:
            yield rig
        except Exception:
            print(*(rig.dir / "broker.log").read_text().splitlines()[-10:], sep="\n", file=sys.stderr)
            raise
        rig.ensure_unharmed()
