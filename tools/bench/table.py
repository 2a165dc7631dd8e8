"""Runs cases, prints their rows, and writes a whole run's table into the docs."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    case: str
    spanlease: str
    beside: str
    target: str
    met: bool | None

    def __str__(self) -> str:
        met = "" if self.met is None else "yes" if self.met else "**no**"
        return f"| {self.case} | {self.spanlease} | {self.beside} | {self.target} | {met} |"


Case = Callable[[Path], Iterator[Row]]
HEADER = "| Case | Spanlease | Beside it | Target | Met |\n|---|---|---|---|---|"
PAGE = Path("docs/reference/performance.md")


def run_table(command: str, cases: Sequence[Case], data: Path, *, publishes: bool, beside: str = "") -> None:
    """Only a run of all cases publishes."""
    print(HEADER)
    rows = []
    for row in (row for case in cases for row in case(data)):
        print(row, flush=True)
        rows.append(row)
    if publishes:
        publish(command, f"Measured on {machine()}{beside and f', beside {beside}'}.", rows)


def machine() -> str:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(" \t:")
    return f"{os.cpu_count()} cores ({processor}), Linux {platform.release().partition('-')[0]}"


def processor_ticks() -> tuple[int, int]:
    """All since the machine started, and those that its hypervisor gave to others."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks), ticks[7]


STARTING_TICKS = processor_ticks()


def publish(command: str, caption: str, rows: list[Row]) -> None:
    """Replaces the table that this command wrote before."""
    total, stolen = (now - then for now, then in zip(processor_ticks(), STARTING_TICKS, strict=True))
    if stolen > total / 100:
        caption += f" The hypervisor took {stolen / total:.0%} of the processors' time meanwhile."
    head, begin, rest = PAGE.read_text().partition(f"<!-- written by {command} -->\n")
    _, end, tail = rest.partition("<!-- end -->\n")
    PAGE.write_text(head + begin + "\n".join([caption, "", HEADER, *map(str, rows), ""]) + end + tail)
