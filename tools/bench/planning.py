"""Runs the broker's cases on the topologies in a directory. With no names it runs all, and rewrites their table."""

import sys
from pathlib import Path

from tools.rig import select

from .admission_speed import crowded
from .admitted_volume import admitted
from .table import run_table

COMMAND = "make bench-broker"


def main(topologies: str = "", *names: str) -> None:
    cases = select(f"{COMMAND} TOPOLOGIES=DIR", [admitted, crowded], list(names), root=False)
    if not Path(topologies, "esnet6.json").exists():
        sys.exit(f"usage: {COMMAND} TOPOLOGIES=DIR, with b4.json and esnet6.json in DIR")
    run_table(COMMAND, cases, Path(topologies), publishes=not names)


main(*sys.argv[1:])
