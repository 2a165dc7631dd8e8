"""Measures RDMA lanes and routed RoCE in the guest, beside ib_write_bw. With no names it runs all cases, and rewrites the docs."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tools.rig import check_usage

from ..table import HEADER, Row, machine, publish
from .guest import CASES, Figures, prepare
from .route import LOSS_PERCENT, MODULES, RTT_MS

OF_EIGHT = 0.8
TIMES_ONE = 3
OF_PLAINTEXT = 0.7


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


def copy_row(name: str, figures: Figures) -> Row:
    plain, encrypted = figures["plaintext copy"], figures["encrypted copy"]
    ours = f"encrypted {encrypted:.0f} MB/s, {encrypted / plain:.2f}x"
    met = encrypted >= OF_PLAINTEXT * plain
    return Row(f"A copy at {CASES[name][0]} ms", ours, f"plaintext {plain:.0f} MB/s", f"{OF_PLAINTEXT}x", met)


def route_row(figures: Figures) -> Row:
    direct, routed = figures["direct"], figures["routed"]
    return Row(
        f"`ib_write_bw` with one queue pair through `route`, {RTT_MS} ms, {LOSS_PERCENT}% loss",
        f"{routed:.1f} MB/s, {routed / direct:.1f}x; {figures['cut']:.1f} across a cut, which its queue pair survived",
        f"without the route {direct:.1f} MB/s, and {figures['lossless']:.1f} with no loss either",
        f"{TIMES_ONE}x",
        routed >= TIMES_ONE * direct,
    )


def in_guest(module: str, *arguments: str) -> Any:
    with tempfile.TemporaryDirectory() as out:
        guest = ["env", f"GUEST_OUT={out}", f"GUEST_MODULES={MODULES}", "tools/scripts/run-in-guest.sh"]
        subprocess.run([*guest, sys.executable, "-B", "-m", f"tools.bench.rdma.{module}", *arguments], check=True)
        return json.loads(Path(out, "figures.json").read_text())


def main(names: list[str]) -> None:
    check_usage("make bench-rdma", [*CASES, "route"], names, root=False)
    lanes = [name for name in names or CASES if name in CASES]
    with tempfile.TemporaryDirectory() as prepared:
        prepare(Path(prepared))
        results = in_guest("guest", prepared, *lanes) if lanes else {}
        rows = [row(name, figures) for name, figures in results.items()]
        rows += [copy_row(name, figures) for name, figures in results.items() if "plaintext copy" in figures]
        rows += [route_row(in_guest("route", prepared))] if not names or "route" in names else []
    print(HEADER, *rows, sep="\n")
    if not names:
        publish("make bench-rdma", f"Measured on Soft-RoCE, in an emulated guest on {machine()}.", rows)


main(sys.argv[1:])
