"""Draws docs/reference/performance.svg from the data plane's table, so that the two cannot disagree."""

import re
from xml.sax.saxutils import escape

from .table import PAGE

# How each row's case begins, the unit of its figures, and the panel's title.
PANELS = [
    ("500 MiB, 1 Gbit/s, 50 ms, no loss", "Mbit/s", "500 MiB at 1 Gbit/s and 50 ms (more is better)"),
    ("500 MiB, 1 Gbit/s, 50 ms, 1% loss", "Mbit/s", "The same with 1% loss"),
    ("4 GiB, uncapped link", "Mbit/s", "4 GiB with no cap, where the processor is the limit"),
    ("Stall at a silent cut", "ms", "Stall at a silent cut of one of two paths (less is better)"),
]
WIDTH, LEFT, LONGEST, LINE = 640, 100, 430, 22


def figures(case: str) -> list[tuple[str, int]]:
    row = next(line for line in PAGE.read_text().splitlines() if line.startswith(f"| {case}"))
    own, peers = row.split(" | ")[1:3]
    found = re.findall(r"(Spanlease|rclone|qcp|rsync|MPTCP) (?:median )?(\d+)", f"Spanlease {own}, {peers}")
    return [(name, int(value)) for name, value in found]


def draw() -> None:
    parts, y = [], 6
    for case, unit, title in PANELS:
        bars, y = figures(case), y + LINE
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, value in bars:
            y, length = y + LINE, round(LONGEST * value / max(value for _, value in bars))
            colour = "#1f6feb" if name == "Spanlease" else "#9aa4b2"
            parts.append(f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y - 13}" width="{length}" height="16" rx="2" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 6}" y="{y}">{value:,} {unit}</text>')
        y += 12
    size = f'width="{WIDTH}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    PAGE.with_suffix(".svg").write_text("\n".join([head, f'<rect {size} rx="6" fill="#fff"/>', *parts, "</svg>\n"]))
