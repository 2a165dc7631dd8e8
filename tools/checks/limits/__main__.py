"""Offers input at and past each limit of docs/reference/limits.md to processes under a memory cap."""

import subprocess
import sys
from pathlib import Path

from tools.rig import expect, run_all, running, select

from ..loopback import CAP_MIB, CAPPED, Loopback, expect_isolated
from . import accounts, connections, files, network, tasks  # noqa: F401
from .probe import CASES, Case, Probe

# These take a peer or a store that only the tests can stand in for. Each has the name of its test.
TESTED = {
    "Channels of a pair": "a_peer_that_opens_too_many_channels_is_turned_away_and_then_cut_off",
    "A routed packet's wait": "at_any_rate_every_packet_is_marked_before_one_is_dropped",
    "A carrier's answer": "a_provider_that_stays_silent_is_a_refusal_and_not_a_promise",
    "A lease": "a_reservation_is_extended_as_far_as_there_is_room_and_lapses_without_its_holder",
    "An object, its key": "a_key_or_an_object_that_is_too_large_is_refused_before_any_request",
    "A request to an object store": "every_timeout_leaves_time_to_repeat_the_request",
    "A file's ACLs": "attributes_past_the_limit_fail_their_file",
    "Links named in notifications": "too_many_links_are_dropped_until_the_others_are_stale",
    "TCP lanes of a path": "one_end_s_choice_of_tcp_is_enough_and_strangers_on_its_port_do_no_harm",
    "An agent's `--memory`": "too_little_memory_is_refused_and_the_least_is_enough",
    "Requests of an account": "a_tenant_that_fills_its_queue_is_refused_and_another_is_served",
    "New tasks on a busy broker": "an_overloaded_broker_turns_new_tasks_away_and_serves_the_admitted_ones_and_its_readers",
}
# Nothing is refused at these: they say how much is kept, listed or used.
NO_REFUSAL = [
    "Files that a share reads ahead",
    "A share's listing",
    "A share's S3 listing",
    "Names of a file with hard links",
    "Files whose names are taken",
    "Reports on an agent",
    "Samples of a task",
    "Tasks at risk that a change lists",
    "Raises and bookings that a circuit shows",
    "Paths of a transfer",
    "Lanes of a path",
    "RDMA queue pairs",
    "A queue pair's data",
    "RDMA addresses",
    "Attempts in a row",
    "Events, samples, webhook deliveries",
    "An ended task",
    "A month's usage",
    "An audit entry",
]


def expect_complete() -> None:
    lines = Path("docs/reference/limits.md").read_text().splitlines()
    rows = [line.split("|")[1].strip() for line in lines if line.startswith("| ") and not line.startswith("| What |")]
    known = (*(row for rows in CASES.values() for row in rows), *TESTED, *NO_REFUSAL)
    unchecked = [row for row in rows if not row.startswith(known)]
    undocumented = [it for it in known if not any(row.startswith(it) for row in rows)]
    expect(not unchecked and not undocumented, f"rows without a case: {unchecked}; cases without a row: {undocumented}")
    for test in TESTED.values():
        expect(subprocess.call(["git", "grep", "-qF", f"fn {test}(", "*.rs"]) == 0, f"there is no test named {test}")


def expect_capped() -> None:
    greedy = subprocess.run(
        [*CAPPED, sys.executable, "-c", f"bytearray({CAP_MIB} << 20)"], capture_output=True, check=False
    )
    expect(b"MemoryError" in greedy.stderr, "this kernel does not enforce the memory cap")


def run(case: Case) -> None:
    with running(Loopback) as rig:
        probe = Probe(rig)
        case(probe)
        rig.expect_healthy()
        refusals = f"{len(probe.refusals)} refusals, the slowest in {max(probe.refusals) * 1000:.0f} ms"
        print(f"  {refusals}; at most {rig.peak_memory()}")


def main(names: list[str]) -> None:
    cases = select("make check-limits", CASES, names, root=False)
    expect_isolated()
    expect_capped()
    run_all(cases, run)
    if not names:
        expect_complete()


main(sys.argv[1:])
