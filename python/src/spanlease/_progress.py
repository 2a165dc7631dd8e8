"""The ready-made progress display."""

import math
import os
import shutil
import sys
import time
from typing import TextIO

from ._http import has_ended
from ._units import format_quantity
from .types import Transfer

# Where the output is not a terminal, progress is a line this often.
LINE_EVERY_S = 5


def describe(transfer: Transfer) -> str:
    """One line, such as "running: 1.2 GB of 10 GB, 9.6 Gbit/s"."""
    flags = ["late"] if transfer["late"] else ["at risk"] if transfer["at_risk"] else []
    state, size = ", ".join([transfer["state"], *flags]), transfer.get("size_bytes")
    if size is None:
        parts = [f"{transfer['files']['found']} files found"]
    else:
        parts = [f"{format_quantity(transfer['transferred_bytes'], 'B')} of {format_quantity(size, 'B')}"]
    if len(branches := transfer.get("destinations", [])) > 1:
        parts.append(f"{sum(it['state'] == 'succeeded' for it in branches)} of {len(branches)} destinations done")
    if transfer["files"]["failed"]:
        parts.append(f"{transfer['files']['failed']} failed")
    if transfer["rate_bps"] and not has_ended(transfer):
        parts.append(format_quantity(transfer["rate_bps"], "bit/s"))
    return f"{state}: {', '.join(parts)}"


class Display:
    """Rewrites one line on a terminal. Elsewhere it writes a line every few seconds, and one at the end."""

    def __init__(self) -> None:
        self._out: TextIO = sys.stderr
        self._due = time.monotonic() + LINE_EVERY_S
        self._drawn = False

    def _can_redraw(self) -> bool:
        return self._out.isatty() and os.environ.get("TERM") != "dumb"

    def __call__(self, transfer: Transfer) -> None:
        if has_ended(transfer) or (time.monotonic() >= self._due and not self._can_redraw()):
            self.clear()
            self._due = time.monotonic() + LINE_EVERY_S
            print(describe(transfer), file=self._out, flush=True)
        elif self._can_redraw():
            done = math.floor(20 * min(transfer["transferred_bytes"] / (transfer.get("size_bytes") or math.inf), 1))
            line = f"[{'=' * done:20}] {describe(transfer)}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=self._out, flush=True)
            self._drawn = True

    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=self._out, flush=True)
            self._drawn = False
