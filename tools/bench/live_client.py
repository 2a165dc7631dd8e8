"""Plain clients and servers for the live benchmarks. It is run as a script inside a host's namespace.

echo ADDRESS            serves: sends back what it gets
stream ADDRESS          serves: sends without end
ping ADDRESS SECONDS    prints the round trip of each small message
drain ADDRESS SECONDS   prints a line at the first byte, and then when it connected and each read's time and size
ranges ADDRESS SECONDS  reads /file by HTTP in consecutive ranges, one request at a time, and prints the bit/s
sample ADDRESS SECONDS  reads /share/file by S3 in random ranges, 64 requests at a time, and prints the bit/s
emit ADDRESS SECONDS    sends numbered UDP packets at a steady pace, and prints how many
count ADDRESS SECONDS   takes those until none has come for so long, and prints each one's number and one-way delay
"""

import hashlib
import hmac
import json
import os
import random
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

Address = tuple[str, int]
MESSAGE_BYTES = 64
BLOCK_BYTES = 1 << 20
TIMEOUT_S = 30
SAMPLE_BYTES, READERS = 128_000, 64
PACKET, PACKETS_PER_S = struct.Struct("!Id1188x"), 2000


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
            if not (size := server.recv_into(buffer)):
                sys.exit("the stream has ended")
            reads.append((time.monotonic(), size))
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


def signed_head(host: str) -> str:
    """A request for the file, by the key in `s3.env`. Its range is not signed, so that the client costs little."""
    env = dict(line.split("=", 1) for line in Path("s3.env").read_text().splitlines())
    now, key = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), f"AWS4{env['AWS_SECRET_ACCESS_KEY']}".encode()
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    lines, names = [f"{name}:{value}" for name, value in headers.items()], ";".join(headers)
    request = "\n".join(["GET", "/share/file", "", *lines, "", names, "UNSIGNED-PAYLOAD"])
    scope = f"{now[:8]}/{env['AWS_REGION']}/s3/aws4_request"
    for part in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}",
    ]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = f"Credential={env['AWS_ACCESS_KEY_ID']}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return "\r\n".join(["GET /share/file HTTP/1.1", *lines, f"Authorization: AWS4-HMAC-SHA256 {credential}"])


def sample(address: Address, seconds: float) -> float:
    """Each answer is compared with the file that `original` links to. The first second is not counted."""
    head, original = signed_head(f"{address[0]}:{address[1]}"), os.open("original", os.O_RDONLY)
    size, start = os.fstat(original).st_size, time.monotonic() + 1

    def read(seed: int) -> int:
        rng, done = random.Random(seed), 0
        with socket.create_connection(address, TIMEOUT_S) as server, server.makefile("rb") as answers:
            while time.monotonic() < start + seconds:
                first = rng.randrange(size - SAMPLE_BYTES)
                server.sendall(f"{head}\r\nRange: bytes={first}-{first + SAMPLE_BYTES - 1}\r\n\r\n".encode())
                status, *_ = iter(answers.readline, b"\r\n")
                if b" 206 " not in status or answers.read(SAMPLE_BYTES) != os.pread(original, SAMPLE_BYTES, first):
                    sys.exit(f"a range was answered with {status!r}, or with other bytes")
                done += start < time.monotonic() <= start + seconds
        return done

    with ThreadPoolExecutor(READERS) as pool:
        return sum(pool.map(read, range(READERS))) * SAMPLE_BYTES * 8 / seconds


def emit(address: Address, seconds: float) -> int:
    total, start = round(seconds * PACKETS_PER_S), time.monotonic()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number in range(total):
            time.sleep(max(0, start + number / PACKETS_PER_S - time.monotonic()))
            sender.sendto(PACKET.pack(number, time.monotonic()), address)
    return total


def count(address: Address, seconds: float) -> list[tuple[int, float]]:
    """All hosts are on one machine, and so have one clock. Its socket has the usual buffer."""
    arrivals = []
    with socket.socket(type=socket.SOCK_DGRAM) as receiver, suppress(TimeoutError):
        receiver.bind(address)
        receiver.settimeout(seconds)
        print(flush=True)
        while True:
            number, sent = PACKET.unpack(receiver.recv(PACKET.size))
            arrivals.append((number, time.monotonic() - sent))
    return arrivals


def main(role: str, place: str, seconds: str = "0") -> None:
    host, port = place.split(":")
    if server := {"echo": echo, "stream": stream}.get(role):
        serve((host, int(port)), server)
    else:
        client = {"ping": ping, "drain": drain, "ranges": ranges, "sample": sample, "emit": emit, "count": count}[role]
        print(json.dumps(client((host, int(port)), float(seconds))))


if __name__ == "__main__":
    main(*sys.argv[1:])
