"""Runs the named cases and prints their rows. With no names it runs all, and rewrites the table in the docs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import allreduce, live, reaction, router, throughput
from .row import Row, machine, publish, run_cases

CASES: list[Callable[[Path], Iterator[Row]]] = [
    throughput.short,
    throughput.long,
    throughput.uncapped,
    throughput.unequal,
    reaction.cut,
    reaction.halved,
    reaction.ecmp,
    reaction.regrant,
    reaction.shared,
    throughput.memory,
    reaction.first_byte,
    router.router,
    live.messages,
    live.stream_cut,
    live.burst,
    live.share,
    allreduce.allreduce,
]


def write_noise(path: Path, mebibytes: int) -> None:
    path.parent.mkdir(parents=True)
    block = os.urandom(1 << 20)
    with path.open("wb") as file:
        for index in range(mebibytes):
            # Turned a little each time, so that a block in the wrong place would not compare equal.
            file.write(block[index:] + block[:index])


def caption() -> str:
    versions = [subprocess.check_output([tool, "--version"], text=True).split() for tool in ["rclone", "qcp", "rsync"]]
    tools = ", ".join(f"{words[0]} {next(word for word in words if '.' in word).lstrip('v')}" for words in versions)
    return f"Measured on {machine()}, beside {tools}."


def main(names: list[str]) -> None:
    known = {case.__name__: case for case in CASES}
    if os.geteuid() != 0 or not set(names) <= known.keys():
        sys.exit(f"usage, as root: python3 -m bench [{' | '.join(known)}]...")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        data = Path(scratch, "data")
        write_noise(data / "500M/file", 500)
        write_noise(data / "4G/file", 4096)
        rows = run_cases([known[name] for name in names or known], data)
    if not names:
        publish("make bench", caption(), rows)


main(sys.argv[1:])
