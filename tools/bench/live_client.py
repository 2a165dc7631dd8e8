"""Plain TCP clients and servers for the live benchmarks. It is run as a script inside a host's namespace.

echo ADDRESS            serves: sends back what it gets
stream ADDRESS          serves: sends without end
ping ADDRESS SECONDS    prints the round trip of each small message
drain ADDRESS SECONDS   prints a line at the first byte, and then when it connected and each read's time and size
ranges ADDRESS SECONDS  reads /file by HTTP in consecutive ranges, one request at a time, and prints the bit/s
"""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

Address = tuple[str, int]
MESSAGE_BYTES = 64
BLOCK_BYTES = 1 << 20
TIMEOUT_S = 30


def echo(client: socket.socket) -> None:
    while message := client.recv(MESSAGE_BYTES):
        client.sendall(message)


def stream(client: socket.socket) -> None:
    block = os.urandom(BLOCK_BYTES)
    while True:
        client.sendall(block)


def serve(address: Address, answer: Callable[[socket.socket], None]) -> None:
    def handle(client: socket.socket) -> None:
        with client, suppress(ConnectionError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answer(client)

    with socket.create_server(address) as listener:
        while True:
            threading.Thread(target=handle, args=[listener.accept()[0]]).start()


def ping(address: Address, seconds: float) -> list[float]:
    with socket.create_connection(address, TIMEOUT_S) as server, server.makefile("rb") as answers:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        times, end = [], time.monotonic() + seconds
        while (sent := time.monotonic()) < end:
            server.sendall(message := os.urandom(MESSAGE_BYTES))
            if answers.read(MESSAGE_BYTES) != message:
                sys.exit("the echo differs")
            times.append(time.monotonic() - sent)
    return times


def drain(address: Address, seconds: float) -> list[tuple[float, int]]:
    buffer, reads = bytearray(BLOCK_BYTES), [(time.monotonic(), 0)]
    with socket.create_connection(address, TIMEOUT_S) as server:
        while reads[-1][0] < reads[0][0] + seconds:
            if not (count := server.recv_into(buffer)):
                sys.exit("the stream has ended")
            reads.append((time.monotonic(), count))
            if len(reads) == 2:
                print(flush=True)
    return reads


def ranges(address: Address, seconds: float) -> float:
    """The file `header` holds the line that authorizes the requests."""
    name, value = Path("header").read_text().split(": ")
    server, offset, started = HTTPConnection(*address, TIMEOUT_S), 0, time.monotonic()
    while (took := time.monotonic() - started) < seconds:
        server.request("GET", "/file", headers={name: value, "Range": f"bytes={offset}-{offset + BLOCK_BYTES - 1}"})
        response = server.getresponse()
        if (response.status, len(response.read())) != (206, BLOCK_BYTES):
            sys.exit(f"a range was answered with {response.status}, or cut short")
        offset += BLOCK_BYTES
    return offset * 8 / took


def main(role: str, place: str, seconds: str = "0") -> None:
    host, port = place.split(":")
    if server := {"echo": echo, "stream": stream}.get(role):
        serve((host, int(port)), server)
    else:
        client = {"ping": ping, "drain": drain, "ranges": ranges}[role]
        print(json.dumps(client((host, int(port)), float(seconds))))


if __name__ == "__main__":
    main(*sys.argv[1:])
