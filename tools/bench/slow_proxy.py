"""Passes HTTP on, and holds each request back for a time. Usage: slow_proxy.py ADDRESS PORT TO_PORT MILLISECONDS"""

import re
import socket
import sys
import threading
import time
from contextlib import suppress

REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")


def pump(source: socket.socket, destination: socket.socket, delay: float) -> None:
    buffer = memoryview(bytearray(1 << 18))
    with suppress(OSError):
        while size := source.recv_into(buffer):
            if delay and REQUEST.match(buffer[:size]):
                time.sleep(delay)
            destination.sendall(buffer[:size])
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


def main(address: str, port: str, to_port: str, milliseconds: str) -> None:
    with socket.create_server((address, int(port)), backlog=512) as listener:
        while True:
            ends = listener.accept()[0], socket.create_connection((address, int(to_port)))
            for end, other, delay in [(*ends, int(milliseconds) / 1000), (ends[1], ends[0], 0)]:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=(end, other, delay), daemon=True).start()


main(*sys.argv[1:])
