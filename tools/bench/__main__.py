"""The data plane's table."""

import subprocess
import sys

from tools.rig import select

from . import chart, reaction, router, throughput
from .files import large_files
from .table import Case, run_table

CASES: list[Case] = [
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


def peer_versions() -> str:
    versions = [subprocess.check_output([tool, "--version"], text=True).split() for tool in ["rclone", "qcp", "rsync"]]
    return ", ".join(f"{words[0]} {next(word for word in words if '.' in word).lstrip('v')}" for words in versions)


names = sys.argv[1:]
cases = select("make bench", CASES, names, root=True)
with large_files() as data:
    run_table("make bench", cases, data, publishes=not names, beside="" if names else peer_versions())
if not names:
    chart.draw()
