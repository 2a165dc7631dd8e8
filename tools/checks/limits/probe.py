"""How a case offers input, and what counts as a refusal."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tools.rig import BINARY, Answer, expect

from ..loopback import CAPPED, Loopback

QUICKLY_S = 5
LONGEST_ERROR = 10_000
# Nearly all that a request's body can hold.
HUGE = 2_000_000


class Probe:
    def __init__(self, rig: Loopback) -> None:
        self.rig = rig
        self.refusals: list[float] = []

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.refusals.append(time.monotonic() - started)
        expect(self.refusals[-1] < QUICKLY_S, f"a refusal took {self.refusals[-1]:.1f} s")

    def refuses(self, words: str, ask: Callable[[], Answer]) -> None:
        with self.timed():
            answer = ask()
        refused = 400 <= answer.status < 500 and words in answer.text and len(answer.text) < LONGEST_ERROR
        expect(refused, f"expected a short refusal with `{words}`, and got {answer.status}: {answer.text[:300]}")

    def edge(self, words: str, ask: Callable[[int], Answer], limit: int, *far: int) -> None:
        """The limit is taken. One more is refused, and so is each of `far`."""
        answer = ask(limit)
        expect(answer.status < 300, f"{limit} is within the limit, and got {answer.status}: {answer.text[:300]}")
        for amount in [limit + 1, *far]:
            self.refuses(words, lambda: ask(amount))

    def count(self, words: str, add: Callable[[int], Answer], room: int) -> None:
        """There is room for so many more, and then for none."""
        for number in range(room):
            answer = add(number)
            expect(answer.status < 300, f"number {number + 1} of {room} got {answer.status}: {answer.text[:300]}")
        self.refuses(words, lambda: add(room))

    def command(self, words: str, line: str) -> None:
        """The tenant runs it, and it must end with the status for bad input."""
        command = [*CAPPED, "env", "SPANLEASE_CONTEXT=acme.context", BINARY, *line.split()]
        with self.timed():
            done = subprocess.run(command, cwd=self.rig.dir, capture_output=True, timeout=60, check=False)
        error = done.stderr.decode()
        refused = done.returncode == 2 and words in error and len(error) < LONGEST_ERROR
        expect(refused, f"expected `{line[:80]}` to say `{words}`, and it ended with {done.returncode}: {error[:300]}")


Case = Callable[[Probe], None]
CASES: dict[Case, tuple[str, ...]] = {}


def covers(*rows: str) -> Callable[[Case], Case]:
    """Registers a case for these rows of docs/reference/limits.md, each named by how it begins."""

    def register(case: Case) -> Case:
        CASES[case] = rows
        return case

    return register
