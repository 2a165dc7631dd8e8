"""Runs the broker's cases on the topologies in a directory. With no names it runs all, and rewrites their table."""

import sys
from pathlib import Path

from .admitted import admitted
from .crowded import crowded
from .row import machine, publish, run_cases

CASES = [admitted, crowded]


def main(arguments: list[str]) -> None:
    known = {case.__name__: case for case in CASES}
    if not arguments or not Path(arguments[0], "esnet6.json").exists() or not set(arguments[1:]) <= known.keys():
        sys.exit(
            f"usage: make bench-broker TOPOLOGIES=DIR [CASES='{' '.join(known)}'], with b4.json and esnet6.json in DIR"
        )
    rows = run_cases([known[name] for name in arguments[1:] or known], Path(arguments[0]))
    if not arguments[1:]:
        publish("make bench-broker", f"Measured on {machine()}.", rows)


main(sys.argv[1:])
