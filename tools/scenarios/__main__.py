"""Runs the named scenarios, or all of them, and fails if any does."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.rig import run_all, select

from . import samples, split, training

SCENARIOS = [
    training.training,
    training.training_without_broker,
    split.split_learning,
    split.inference,
    samples.remote_samples,
    samples.migration,
]


def run(scenario: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="spanlease-scenario-") as scratch:
        data = Path(scratch, "data")
        data.mkdir()
        scenario(data)


run_all(select("make scenarios", SCENARIOS, sys.argv[1:], root=True), run)
