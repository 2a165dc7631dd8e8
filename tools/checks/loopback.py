"""A broker, a tenant and two agents on loopback, each process under a memory cap."""

import base64
import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from typing import Any

from tools.rig import PORT, Answer, Cluster, Json, expect, peak_memory_mib, send, wait_for

from .mock_server import mock_server

CAP_MIB = 512
CAPPED = ["prlimit", f"--data={CAP_MIB << 20}"]
BROKER = ("127.0.0.1", PORT)
URL = f"http://{BROKER[0]}:{BROKER[1]}"
ENDPOINTS = ["hq", "aidc"]
LINK = {"name": "north", "between": ENDPOINTS, "capacity_bps": 10**9, "delay_us": 1000}
TOPOLOGY: Json = {"sites": [{"name": site} for site in ENDPOINTS], "links": [LINK]}
COPY = {"source": {"endpoint": "hq", "path": "/samples"}, "destination": {"endpoint": "aidc", "path": "/copy"}}
PAIR = {"source": "hq", "destination": "aidc"}
RESERVATION = {"endpoints": ENDPOINTS, "rate_bps": 10**7, "duration_s": 86_400}


def expect_isolated() -> None:
    """The broker dials whatever URL it is given, and the checks make some up."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"] or subprocess.check_output(["ss", "-Hltun"]):
        sys.exit("This runs only in a network namespace of its own: use tools/scripts/isolate.sh, as the Makefile does")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("DATABASE_URL", "SPANLEASE_CONTEXT"):
            del os.environ[name]


def new_pin() -> str:
    return f"sha256//{base64.b64encode(os.urandom(32)).decode()}"


class Loopback(Cluster):
    """`operator` and `tenant` are tokens. Each endpoint's root is the directory of its name in `dir`."""

    wrapper = " ".join(CAPPED)

    def __init__(self, stack: ExitStack) -> None:
        super().__init__(stack)
        self.mock_url = stack.enter_context(mock_server())
        self.start_broker(f"--listen {BROKER[0]}:{BROKER[1]} --webhook-allow-net 127.0.0.1/32")
        self.operator: str = self.admin_token()
        self.do("PUT /topology", TOPOLOGY, self.operator)
        self.as_admin("tenant create acme")
        self.tenant: str = self.context("acme.context")["token"]
        self.write("hq/samples/file", os.urandom(1 << 20))
        for name in ENDPOINTS:
            self.add_agent(name, name)

    def add_agent(self, name: str, site: str, flags: str = "") -> None:
        (self.dir / name).mkdir(exist_ok=True)
        self.invite(name, site)
        self.start_agent(name, f"--root {name} --allow-net 127.0.0.1/32 --transport quic {flags}")
        self.wait_for_agents()

    def online(self) -> set[str]:
        return {it["name"] for it in self.do("GET /endpoints?limit=500")["items"] if it["online"]}

    def ask(self, request: str, body: object = None, token: str = "", **headers: str) -> Answer:
        """`request` is a method and a path below /v1. It is the tenant's, unless a token or a cookie is given."""
        method, path = request.split(" ")
        own = {name.replace("_", "-"): value for name, value in headers.items()} | {"content-type": "application/json"}
        if "cookie" not in own:
            own["authorization"] = f"Bearer {token or self.tenant}"
        with closing(HTTPConnection(*BROKER, timeout=60)) as connection:
            return send(connection, method, path, body, own)

    def do(self, request: str, body: object = None, token: str = "") -> Any:
        answer = self.ask(request, body, token)
        expect(answer.status < 300, f"{request[:100]} was answered with {answer.status}: {answer.text}")
        return answer.json()

    def reaches(self, path: str, *states: str) -> Json:
        def arrived() -> Json | None:
            task: Json = self.do(f"GET {path}")
            return task if task["state"] in states else None

        return wait_for(f"{path} to be {' or '.join(states)}", arrived)

    def peak_memory(self) -> str:
        return ", ".join(f"{it.log.stem} {peak_memory_mib(it.child.pid):.0f} MiB" for it in self.servers())

    def expect_healthy(self) -> None:
        for process in self.servers():
            faults = [line for line in process.log.read_text().splitlines() if " ERROR " in line or "panicked" in line]
            expect(process.child.poll() is None, f"{process.log.stem} has died")
            expect(not faults, f"{process.log.stem} has logged faults: " + "\n".join(faults[:10]))
        expect(self.online() >= set(ENDPOINTS), "an agent is no longer connected")
