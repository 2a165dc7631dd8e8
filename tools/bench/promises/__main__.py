"""With no names it runs all cases, and rewrites their table."""

import sys
from pathlib import Path

from tools.bench.table import run_table
from tools.rig import select

from .crowds import bookings, real
from .ended import ended
from .simulated import simulated
from .tightest import tightest

COMMAND = "make bench-promises"

names = sys.argv[1:]
run_table(
    COMMAND,
    select(COMMAND, [tightest, bookings, real, simulated, ended], names, root=False),
    Path(),
    publishes=not names,
)
