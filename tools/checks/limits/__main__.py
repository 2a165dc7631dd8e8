"""Offers input at and past each limit of docs/limits.md to processes under a memory cap."""

import subprocess
import sys
import time
import traceback
from http.client import HTTPException
from pathlib import Path

from ..rig import CAP_MIB, CAPPED, Failed, ensure, ensure_isolated, running
from . import accounts, connections, files, network, tasks  # noqa: F401
from .probe import CASES, Case, Probe

# These take a peer or a store that only the tests can stand in for. Each has the name of its test.
TESTED = {
    "Channels of a pair": "a_peer_that_opens_too_many_channels_is_turned_away_and_then_cut_off",
    "An object, its key": "a_key_or_an_object_that_is_too_large_is_refused_before_any_request",
    "A request to an object store": "every_timeout_leaves_time_to_repeat_the_request",
    "A file's ACLs": "attributes_past_the_limit_fail_their_file",
    "Links named in notifications": "too_many_links_are_dropped_until_the_others_are_stale",
    "Requests of an account": "a_tenant_that_fills_its_queue_is_refused_and_another_is_served",
}
# Nothing is refused at these: they say how much is kept, listed or used.
NO_REFUSAL = [
    "Files that a share reads ahead",
    "A share's listing",
    "Names of a file with hard links",
    "Files whose names are taken",
    "Reports on an agent",
    "Samples of a task",
    "Tasks at risk that a change lists",
    "Paths of a transfer",
    "Lanes of a path",
    "RDMA queue pairs",
    "A queue pair's ring",
    "RDMA addresses",
    "Attempts in a row",
    "Events, webhook deliveries",
]


def ensure_complete() -> None:
    lines = Path("docs/limits.md").read_text().splitlines()
    rows = [line.split("|")[1].strip() for line in lines if line.startswith("| ") and not line.startswith("| What |")]
    known = (*(row for rows in CASES.values() for row in rows), *TESTED, *NO_REFUSAL)
    unchecked = [row for row in rows if not row.startswith(known)]
    undocumented = [it for it in known if not any(row.startswith(it) for row in rows)]
    ensure(not unchecked and not undocumented, f"rows without a case: {unchecked}; cases without a row: {undocumented}")
    sources = [path for crate in Path().glob("*/src") for path in crate.rglob("*.rs")] + list(
        Path("tests").rglob("*.rs")
    )
    code = "".join(path.read_text() for path in sources)
    for test in TESTED.values():
        ensure(f"fn {test}(" in code, f"there is no test named {test}")


def ensure_capped() -> None:
    greedy = subprocess.run(
        [*CAPPED, sys.executable, "-c", f"bytearray({CAP_MIB} << 20)"], capture_output=True, check=False
    )
    ensure(b"MemoryError" in greedy.stderr, "this kernel does not enforce the memory cap")


def passes(case: Case) -> bool:
    print(case.__name__, flush=True)
    started = time.monotonic()
    try:
        with running() as rig:
            probe = Probe(rig)
            case(probe)
            refusals = f"{len(probe.refusals)} refusals, the slowest in {max(probe.refusals) * 1000:.0f} ms"
            print(f"  passed in {time.monotonic() - started:.0f} s: {refusals}; at most {rig.peaks()}", flush=True)
    except (Failed, HTTPException, OSError, subprocess.SubprocessError):
        traceback.print_exc()
        return False
    return True


def main(names: list[str]) -> None:
    known = {case.__name__: case for case in CASES}
    if not set(names) <= known.keys():
        sys.exit(f"usage: python3 -m tools.checks.limits [{' | '.join(known)}]...")
    ensure_isolated()
    ensure_capped()
    if failed := [name for name in names or known if not passes(known[name])]:
        sys.exit(f"FAILED: {', '.join(failed)}")
    if not names:
        ensure_complete()


main(sys.argv[1:])
