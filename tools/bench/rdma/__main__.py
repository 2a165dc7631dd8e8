"""Measures RDMA lanes in the guest, beside ib_write_bw. With no names it runs all cases, and rewrites the docs."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.rig import check_usage

from ..table import HEADER, Row, machine, publish
from .guest import CASES, Figures, prepare

OF_EIGHT = 0.8
TIMES_ONE = 3


def row(name: str, figures: Figures) -> Row:
    rtt_ms, loss = CASES[name]
    one, eight, plain = figures["one"], figures["eight"], figures["plaintext"]
    ours = f"{plain:.0f} MB/s, {plain / eight:.0%} of eight and {plain / one:.1f}x one"
    hardest = (rtt_ms, loss) == max(CASES.values())
    return Row(
        f"{rtt_ms} ms, {loss:g}% loss",
        f"{ours}; encrypted {figures['encrypted']:.0f}",
        f"one queue pair {one:.0f} MB/s, eight {eight:.0f}",
        f"{OF_EIGHT:.0%} of eight" + (f", and {TIMES_ONE}x one" if hardest else ""),
        plain >= OF_EIGHT * eight and (not hardest or plain >= TIMES_ONE * one),
    )


def main(names: list[str]) -> None:
    check_usage("make bench-rdma", CASES, names, root=False)
    with tempfile.TemporaryDirectory() as prepared, tempfile.TemporaryDirectory() as out:
        prepare(Path(prepared))
        guest = ["env", f"GUEST_OUT={out}", "tools/scripts/run-in-guest.sh", sys.executable, "-B", "-m"]
        subprocess.run([*guest, "tools.bench.rdma.guest", prepared, *(names or CASES)], check=True)
        results = json.loads(Path(out, "figures.json").read_text())
    rows = [row(name, figures) for name, figures in results.items()]
    print(HEADER, *rows, sep="\n")
    if not names:
        publish("make bench-rdma", f"Measured on Soft-RoCE, in an emulated guest on {machine()}.", rows)


main(sys.argv[1:])
