"""Named tensors over TCP. A message is its length and then safetensors, which unlike a pickle cannot run code."""

import socket
import struct

import safetensors.torch
import torch

LENGTH = struct.Struct("!Q")
MAX_MESSAGE = 1 << 30


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    return host, int(port)


class TensorStream:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.incoming = connection, connection.makefile("rb")

    @classmethod
    def connect(cls, server: tuple[str, int]) -> "TensorStream":
        return cls(socket.create_connection(server))

    @classmethod
    def accept(cls, own: tuple[str, int]) -> "TensorStream":
        """Waits for one client."""
        with socket.create_server(own) as listener:
            return cls(listener.accept()[0])

    def send(self, **tensors: torch.Tensor) -> None:
        message = safetensors.torch.save({name: tensor.detach().contiguous() for name, tensor in tensors.items()})
        self.connection.sendall(LENGTH.pack(len(message)) + message)

    def has_more(self) -> bool:
        """Waits for the next message, or for the peer to close."""
        return bool(self.incoming.peek(1))

    def receive(self) -> dict[str, torch.Tensor]:
        (length,) = LENGTH.unpack(self._read(LENGTH.size))
        if length > MAX_MESSAGE:
            raise ValueError(f"a message of {length} bytes is too long")
        return dict(safetensors.torch.load(self._read(length)))

    def _read(self, count: int) -> bytes:
        data = self.incoming.read(count)
        if len(data) < count:
            raise EOFError("the peer closed the connection before its message was complete")
        return data
