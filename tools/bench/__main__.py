"""The data plane's table."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import chart, reaction, router, throughput
from .row import Row, machine
from .suite import run_suite

CASES: list[Callable[[Path], Iterator[Row]]] = [
    throughput.short,
    throughput.long,
    throughput.narrow,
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
]


def caption() -> str:
    versions = [subprocess.check_output([tool, "--version"], text=True).split() for tool in ["rclone", "qcp", "rsync"]]
    tools = ", ".join(f"{words[0]} {next(word for word in words if '.' in word).lstrip('v')}" for words in versions)
    return f"Measured on {machine()}, beside {tools}."


run_suite("make bench", CASES, sys.argv[1:], caption)
chart.draw()
