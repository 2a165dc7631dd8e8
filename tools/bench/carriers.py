"""What a month of nightly transfers costs at a carrier, in `spanlease simulate`."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.rig import BINARY, expect

from .table import Row, run_table

COMMAND = "make bench-carriers"
NIGHTS, NIGHTLY_BYTES, HOUR_S = 30, 10**13, 3600
TIERS_MBIT = (50, 200, 500, 1000, 2000, 5000, 10_000)
TOPOLOGY = """
site = [{name = "hq"}, {name = "aidc"}]
link = [{name = "north", between = ["hq", "aidc"], capacity = "10Gbit/s", delay = "2ms", controller = "carrier"}]
"""
# The driver, the hours from the first arrival to the deadline, the number of tasks a night, and the minimum period.
CASES = [
    ("fabric", 8, 1, "1h"),
    ("fabric", 3, 1, "1h"),
    ("fabric", 8, 10, "1h"),
    ("fabric", 8, 1, "4h"),
    ("fabric", 8, 1, "24h"),
    ("nsi", 8, 1, "1h"),
    ("nsi", 8, 10, "1h"),
]


def requests(hours: int, tasks: int) -> Iterator[dict[str, object]]:
    """A night's tasks arrive ten minutes apart, and their deadlines are as far apart, the first task's being last."""
    for night in range(NIGHTS):
        for task in range(tasks):
            dusk, shift = night * 24 * HOUR_S, task * 600
            window = {"arrive_s": dusk + shift, "deadline_s": dusk + hours * HOUR_S - shift}
            yield {"id": f"{night}-{task}", "from": "hq", "to": "aidc", "size_bytes": NIGHTLY_BYTES // tasks} | window


def month(data: Path) -> Iterator[Row]:
    (data / "wan.toml").write_text(TOPOLOGY)
    tiers = [f"--tier={mbit}Mbit/s={(mbit / 1000) ** 0.7:.3f}" for mbit in TIERS_MBIT]
    for driver, hours, tasks, period in CASES:
        asked = list(requests(hours, tasks))
        (data / "requests.jsonl").write_text("\n".join(map(json.dumps, asked)))
        flags = f"--topology wan.toml --requests requests.jsonl --json --driver {driver} --min-period {period}"
        command = [str(BINARY), "simulate", *flags.split(), "--lead-time", "5m", *tiers]
        ran = subprocess.run(command, cwd=data, capture_output=True, text=True, check=True)
        for request, outcome in zip(asked, map(json.loads, ran.stdout.splitlines()), strict=True):
            in_time = outcome["admitted"] and max(it["end_s"] for it in outcome["sent"]) <= request["deadline_s"]
            expect(in_time, f"{request} is refused or late")
        _, raises, peak, *costs = re.split(r"\s{2,}", ran.stderr.strip().splitlines()[-1])
        cost, fixed, least = (float(text.split()[0]) for text in costs)
        yield Row(
            f"`{driver}`, {'one task' if tasks == 1 else f'{tasks} tasks'} within {hours} h, minimum period {period}",
            f"{cost:.0f}, {cost / least:.2f}x the least; {raises} raises to {peak}",
            f"least possible {least:.0f}; a line fixed at the peak {fixed:.0f}",
            "1.1x the least",
            cost <= 1.1 * least,
        )


with tempfile.TemporaryDirectory() as scratch:
    run_table(COMMAND, [month], Path(scratch), publishes=True)
