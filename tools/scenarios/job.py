"""A program on one of the hosts, and the comparison of what it printed."""

import difflib
from pathlib import Path

from tools.rig import Sites, expect

EXAMPLES = Path("examples").resolve()
LONGEST_S = 300


def expect_same(what: str, found: list[str], expected: list[str]) -> None:
    expect(expected, f"{what}: the run without the WAN printed nothing")
    difference = difflib.unified_diff(expected, found, "without the WAN", "across it", lineterm="")
    expect(found == expected, "\n".join([f"{what} differ:", *difference]))


class Job:
    def __init__(self, wan: Sites, host: str, line: str, *more: str) -> None:
        self.name = f"`{line}` on {host}"
        self.process = wan.start(host, f"timeout {LONGEST_S} {line}", *more)
        self.lines: list[str] = []

    def expect_running(self) -> None:
        expect(self.process.poll() is None, f"{self.name} ended too soon, with {self.process.returncode}")

    def _read_line(self) -> bool:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            self.lines.append(line.rstrip("\n"))
        return bool(line)

    def wait_for_first_step(self) -> None:
        expect(self._read_line(), f"{self.name} ended before its first step")

    def finish(self) -> list[str]:
        """All that it printed."""
        while self._read_line():
            pass
        expect(self.process.wait() == 0, f"{self.name} failed with {self.process.returncode}")
        return self.lines
