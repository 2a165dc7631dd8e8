"""Plain TCP and MPTCP flows, as baselines. It is run as a script inside a host's namespace.

receive PROTOCOL FLOWS   prints when each read began a wait of over 5 ms and how long it was, then the totals
send PROTOCOL FLOWS BYTES   sends that much on each flow; PROTOCOL is mptcp, cubic or bbr
"""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

ADDRESS = ("10.77.1.2", 7100)
LONGEST_S = 60


def new_socket(protocol: str) -> socket.socket:
    sock = socket.socket(proto=socket.IPPROTO_MPTCP if protocol == "mptcp" else 0)
    sock.settimeout(LONGEST_S)
    return sock


def drain(sock: socket.socket) -> tuple[int, list[tuple[float, float]]]:
    buffer, total, waits, last = bytearray(1 << 20), 0, [], time.monotonic()
    with suppress(ConnectionError):
        while count := sock.recv_into(buffer):
            now = time.monotonic()
            if now - last > 0.005:
                waits.append((last, now - last))
            total, last = total + count, now
    return total, waits


def receive(protocol: str, flows: int) -> None:
    listener = new_socket(protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("", ADDRESS[1]))
    listener.listen()
    sockets = [listener.accept()[0] for _ in range(flows)]
    started = time.monotonic()
    with ThreadPoolExecutor(flows) as pool:
        results = list(pool.map(drain, sockets))
    mbit = sum(total for total, _ in results) * 8e-6 / (time.monotonic() - started)
    print(json.dumps({"mbit": mbit, "waits": results[0][1]}))


def send(protocol: str, count: int) -> None:
    with new_socket(protocol) as sock:
        sock.connect(ADDRESS)
        if protocol != "mptcp":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, protocol.encode())
        block = bytes(1 << 20)
        for _ in range(count >> 20):
            sock.sendall(block)


if __name__ == "__main__":
    role, protocol, flows = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if role == "receive":
        receive(protocol, flows)
    else:
        with ThreadPoolExecutor(flows) as senders:
            list(senders.map(send, [protocol] * flows, [int(sys.argv[4])] * flows))
