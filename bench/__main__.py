"""Runs the named cases and prints their rows. With no names it runs all, and rewrites the table in the docs."""

import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import reaction, throughput
from .row import HEADER, Row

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
]
PAGE = Path("docs/performance.md")
BEGIN, END = "<!-- written by make bench -->\n", "<!-- end -->\n"


def write_noise(path: Path, mebibytes: int) -> None:
    path.parent.mkdir(parents=True)
    block = os.urandom(1 << 20)
    with path.open("wb") as file:
        for index in range(mebibytes):
            # Turned a little each time, so that a block in the wrong place would not compare equal.
            file.write(block[index:] + block[:index])


def machine() -> str:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(" \t:")
    versions = [subprocess.check_output([tool, "--version"], text=True).split() for tool in ["rclone", "qcp", "rsync"]]
    tools = ", ".join(f"{words[0]} {next(word for word in words if '.' in word).lstrip('v')}" for words in versions)
    kernel = platform.release().partition("-")[0]
    return f"Measured on {os.cpu_count()} cores ({processor}), Linux {kernel}, beside {tools}."


def main(names: list[str]) -> None:
    known = {case.__name__: case for case in CASES}
    if os.geteuid() != 0 or not set(names) <= known.keys():
        sys.exit(f"usage, as root: python3 -m bench [{' | '.join(known)}]...")
    rows = []
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        data = Path(scratch, "data")
        write_noise(data / "500M/file", 500)
        write_noise(data / "4G/file", 4096)
        print(HEADER)
        for name in names or known:
            for row in known[name](data):
                print(row, flush=True)
                rows.append(str(row))
    if not names:
        head, _, rest = PAGE.read_text().partition(BEGIN)
        table = "\n".join([machine(), "", HEADER, *rows, ""])
        PAGE.write_text(head + BEGIN + table + END + rest.partition(END)[2])


main(sys.argv[1:])
