"""Runs a table's cases on two large files in memory."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .row import Row, publish, run_cases


def write_noise(path: Path, mebibytes: int) -> None:
    path.parent.mkdir(parents=True)
    block = os.urandom(1 << 20)
    with path.open("wb") as file:
        for index in range(mebibytes):
            # Turned a little each time, so that a block in the wrong place would not compare equal.
            file.write(block[index:] + block[:index])


def run_suite(
    command: str, cases: Sequence[Callable[[Path], Iterator[Row]]], names: list[str], caption: Callable[[], str]
) -> None:
    """Prints the rows of the named cases. With no names it runs all, and rewrites the command's table in the docs."""
    known = {case.__name__: case for case in cases}
    if os.geteuid() != 0 or not set(names) <= known.keys():
        sys.exit(f"usage, as root: {command} [CASES='{' '.join(known)}']")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        data = Path(scratch, "data")
        write_noise(data / "500M/file", 500)
        write_noise(data / "4G/file", 4096)
        rows = run_cases([known[name] for name in names or known], data)
    if not names:
        publish(command, caption(), rows)
