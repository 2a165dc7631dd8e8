"""Stating what must hold, waiting until it does, and running cases by name."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterable
from http.client import HTTPException
from subprocess import SubprocessError
from typing import TypeVar

T = TypeVar("T")
Case = TypeVar("Case", bound=Callable[..., object])


class Failed(Exception):
    """A command has failed, or something is not as it should be."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 60, interval: float = 0.005) -> T:
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(interval)
    return value


def check_usage(command: str, known: Collection[str], names: list[str], *, root: bool) -> None:
    if (root and os.geteuid() != 0) or not set(names) <= set(known):
        sys.exit(f"usage{', as root' if root else ''}: {command} [CASES='{' '.join(known)}']")


def select(command: str, cases: Iterable[Case], names: list[str], *, root: bool) -> list[Case]:
    """The functions with these names, or all if there are no names."""
    known = {case.__name__: case for case in cases}
    check_usage(command, known, names, root=root)
    return [known[name] for name in names or known]


def run_all(cases: list[Case], run: Callable[[Case], None]) -> None:
    """Goes on after a case that fails, and then exits with the names of those that did."""
    failed = []
    for case in cases:
        print(case.__name__, flush=True)
        started = time.monotonic()
        try:
            run(case)
            print(f"  passed in {time.monotonic() - started:.0f} s", flush=True)
        except (Failed, HTTPException, OSError, SubprocessError):
            traceback.print_exc()
            failed.append(case.__name__)
    if failed:
        sys.exit(f"FAILED: {', '.join(failed)}")
