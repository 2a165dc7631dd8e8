"""Runs the named scenarios, or all of them, and fails if any does."""

import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from subprocess import SubprocessError

from . import samples, split, training
from .job import Failed

SCENARIOS = [
    training.training,
    training.training_without_broker,
    split.split_learning,
    split.inference,
    samples.remote_samples,
    samples.migration,
]


def passes(scenario: Callable[[Path], None]) -> bool:
    print(scenario.__name__, flush=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="spanlease-scenario-") as scratch:
        data = Path(scratch, "data")
        data.mkdir()
        try:
            scenario(data)
        except (Failed, OSError, RuntimeError, SubprocessError):
            traceback.print_exc()
            return False
    print(f"  passed in {time.monotonic() - started:.0f} s", flush=True)
    return True


def main(names: list[str]) -> None:
    known = {scenario.__name__: scenario for scenario in SCENARIOS}
    if os.geteuid() != 0 or not set(names) <= known.keys():
        sys.exit(f"usage, as root: python3 -m tools.scenarios [{' | '.join(known)}]...")
    if failed := [name for name in names or known if not passes(known[name])]:
        sys.exit(f"FAILED: {', '.join(failed)}")


main(sys.argv[1:])
