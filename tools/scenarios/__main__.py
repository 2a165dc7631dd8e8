"""Runs the named scenarios, or all of them, and fails if any does."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.rig import run_all, select

from . import s3, samples, split, training

SCENARIOS = [
    training.training,
    training.training_without_broker,
    training.torchrun,
    training.many_ranks,
    split.split_learning,
    split.inference,
    samples.remote_samples,
    s3.s3_clients,
    samples.migration,
]


def run(scenario: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="spanlease-scenario-") as scratch:
        data = Path(scratch, "data")
        data.mkdir()
        scenario(data)


run_all(select("make scenarios", SCENARIOS, sys.argv[1:], root=True), run)
