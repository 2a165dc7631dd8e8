"""Opens connections as NCCL's ranks do, and checks what crosses each. It is run as a script inside a host's namespace.

usage: mesh_rank.py listen|dial ADDRESS RANKS. Each of so many ranks connects to each of as many listeners. All connect before any
sends. Then each sends a message that only it has, and the listener sends it back.
"""

import asyncio
import hashlib
import resource
import sys

FIRST_PORT = 20_000
MESSAGE_BYTES = 16_384


async def listen(address: str, ranks: int) -> None:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(await reader.readexactly(MESSAGE_BYTES))
        await reader.read()
        writer.close()

    for rank in range(ranks):
        await asyncio.start_server(echo, address, FIRST_PORT + rank, backlog=ranks)
    print("listening", flush=True)
    await asyncio.Event().wait()


async def dial(address: str, ranks: int) -> None:
    Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

    async def connect() -> list[Connection]:
        return [await asyncio.open_connection(address, FIRST_PORT + peer) for peer in range(ranks)]

    async def exchange(number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        writer.write(message := hashlib.shake_128(b"%d" % number).digest(MESSAGE_BYTES))
        return await reader.readexactly(MESSAGE_BYTES) == message

    connections = [it for own in await asyncio.gather(*(connect() for _ in range(ranks))) for it in own]
    print(sum(await asyncio.gather(*(exchange(number, *it) for number, it in enumerate(connections)))))


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
asyncio.run({"listen": listen, "dial": dial}[sys.argv[1]](sys.argv[2], int(sys.argv[3])))
