"""The limits on what a connection to the broker, a forward or a share may do."""

import os
import resource
import socket
import struct
import time
from contextlib import suppress

from tools.rig import Answer, expect, wait_for

from ..loopback import BROKER, COPY, RESERVATION, Loopback, new_pin
from .probe import HUGE, QUICKLY_S, Probe, covers

NEAR, FAR = ("127.0.0.1", 7100), ("127.0.0.1", 7101)


def connect(rig: Loopback, address: tuple[str, int], sent: str = "") -> socket.socket:
    connection = rig.stack.enter_context(socket.create_connection(address, timeout=QUICKLY_S))
    connection.sendall(sent.encode())
    return connection


def head(request: str, token: str, *more: str) -> str:
    return "\r\n".join([f"{request} HTTP/1.1", "Host: 127.0.0.1", f"Authorization: Bearer {token}", *more, "", ""])


def answer(connection: socket.socket) -> Answer:
    text = connection.recv(65_536).decode(errors="replace")
    return Answer(int(text.split()[1]), text)


def until_closed(connection: socket.socket) -> bytes:
    """A timeout is not caught, and so fails the case."""
    heard = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(65_536):
            heard += more
    return heard


def serve(rig: Loopback, kind: str, **terms: object) -> tuple[str, str]:
    """Starts a service that listens at NEAR, and returns its path, and its token if it is a share."""
    reservation = f"/reservations/{rig.do('POST /reservations', RESERVATION)['id']}"
    listen = {"endpoint": "aidc", "address": f"{NEAR[0]}:{NEAR[1]}"}
    created = rig.do(f"POST {reservation}/{kind}", {"listen": listen} | terms)
    service = f"{reservation}/services/{created['id']}"
    rig.reaches(service, "active")
    return service, created.get("token", "")


@covers("A request's body", "An `Idempotency-Key`", "Event streams", "A message from or to an agent")
def broker(probe: Probe) -> None:
    rig = probe.rig
    probe.edge("2097152 bytes", lambda n: rig.ask("PUT /destinations", b"{}".ljust(n)), 2 << 20, 512 << 20)
    probe.refuses("invalid_request", lambda: rig.ask("PUT /destinations", b'{"sites":' + b"[" * HUGE))
    probe.edge("255 printable", lambda n: rig.ask("POST /sign-in-links", idempotency_key="k" * n), 255, 60_000)
    probe.refuses("", lambda: rig.ask("GET /session", padding="a" * HUGE))

    follow = head(f"GET /v1/reservations/{rig.do('POST /reservations', RESERVATION)['id']}/events", rig.tenant)
    probe.count("256 event streams", lambda _: answer(connect(rig, BROKER, follow)), 256)

    token = rig.do("POST /agents", {"key": new_pin()}, rig.do("POST /invites", {"endpoint": "hq"})["token"])["token"]
    upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    upgrade.append(f"Sec-WebSocket-Key: {'A' * 22}==")
    for length in [(1 << 20) + 1, 1 << 40]:
        agent = connect(rig, BROKER, head("GET /v1/agents/connection", token, *upgrade))
        expect(answer(agent).status == 101, "an agent should get its WebSocket")
        with probe.timed():
            agent.sendall(struct.pack("!BBQ4s", 0x81, 0xFF, length, os.urandom(4)))
            expect(b"> 1048576" in until_closed(agent), "the agent should be told the limit")


@covers("Connections that one end of a pair accepts")
def forwards(probe: Probe) -> None:
    rig, most = probe.rig, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Few machines let one process have the descriptors for the whole limit.
    resource.prlimit(rig.agents["aidc"].child.pid, resource.RLIMIT_NOFILE, (2048, 2048))
    server = rig.stack.enter_context(socket.create_server(FAR))
    server.settimeout(60)
    service, _ = serve(rig, "forwards", to={"endpoint": "hq", "address": f"{FAR[0]}:{FAR[1]}"})
    for _ in range(1792):
        connect(rig, NEAR)
        rig.stack.enter_context(server.accept()[0])
    with probe.timed(), suppress(ConnectionResetError):
        until_closed(connect(rig, NEAR))
    wait_for("the limit to be named", lambda: "has 1792 already" in rig.ask(f"GET {service}").text)


@covers("A request to a share", "A request's body", "A request's head")
def slow_clients(probe: Probe) -> None:
    rig = probe.rig
    _, token = serve(rig, "shares", source=COPY["source"])
    for length in [4097, 60_000]:
        probe.refuses("4096 bytes", lambda: answer(connect(rig, NEAR, head(f"GET /{'a' * length}", token))))
    started = time.monotonic()
    stalled = [
        ("a body", 30, connect(rig, BROKER, head("PUT /v1/destinations", rig.tenant, "Content-Length: 2") + "{")),
        ("a head", 120, connect(rig, BROKER, "GET /v1/session HTTP/1.1\r\n")),
        ("a first byte", 120, connect(rig, BROKER)),
        ("an HTTP/2 request", 120, connect(rig, BROKER, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")),
        ("a head for a share", 120, connect(rig, NEAR, "GET / HTTP/1.1\r\n")),
    ]
    for what, seconds, connection in stalled:
        connection.settimeout(seconds + QUICKLY_S)
        until_closed(connection)
        waited = time.monotonic() - started
        expect(seconds - 1 < waited < seconds + QUICKLY_S, f"{what} was waited for {waited:.0f} s, and not {seconds}")
