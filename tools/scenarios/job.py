"""A program on one of the hosts, and the comparison of what it printed."""

import difflib
from pathlib import Path

from tools.bench.sites import Sites

EXAMPLES = Path("examples").resolve()
LONGEST_S = 300


class Failed(Exception):
    """A scenario has not shown what it must."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Failed(complaint)


def require_same(what: str, found: list[str], expected: list[str]) -> None:
    require(expected, f"{what}: the run without the WAN printed nothing")
    difference = difflib.unified_diff(expected, found, "without the WAN", "across it", lineterm="")
    require(found == expected, "\n".join([f"{what} differ:", *difference]))


class Job:
    def __init__(self, wan: Sites, host: str, line: str, *more: str) -> None:
        self.name = f"`{line}` on {host}"
        self.process = wan.start(host, f"timeout {LONGEST_S} {line}", *more)
        self.lines: list[str] = []

    def require_running(self) -> None:
        require(self.process.poll() is None, f"{self.name} ended too soon, with {self.process.returncode}")

    def _read_line(self) -> bool:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            self.lines.append(line.rstrip("\n"))
        return bool(line)

    def wait_for_first_step(self) -> None:
        require(self._read_line(), f"{self.name} ended before its first step")

    def finish(self) -> list[str]:
        """All that it printed."""
        while self._read_line():
            pass
        require(self.process.wait() == 0, f"{self.name} failed with {self.process.returncode}")
        return self.lines
