"""DistributedDataParallel across three sites, through `route`."""

import hashlib
from functools import partial
from pathlib import Path

from tools.rig import PORT, Sites, expect, running, wait_for

from .cut import expect_heavy_steps, path_cut, twin_links
from .job import EXAMPLES, Job, expect_same

STEPS = 6
DDP = f"{EXAMPLES}/ddp.py --steps {STEPS}"
TRIANGLE = twin_links("ab", "ac", "bc")


def is_calling_rank_0(wan: Sites, host: str, job: Job) -> str:
    job.expect_running()
    return wan.run(host, f"ss -Htn state established dst {wan.address('a1')}")


def start_with_rank_0_last(wan: Sites, flags: str) -> list[Job]:
    early = {host: Job(wan, host, f"{wan.gloo(rank, 3)} {DDP}") for rank, host in [(1, "b1"), (2, "c1")]}
    for host, job in early.items():
        wait_for(f"{host} to call rank 0", partial(is_calling_rank_0, wan, host, job), 120)
    return [Job(wan, "a1", f"{wan.gloo(0, 3)} {DDP} {flags}"), *early.values()]


def without_wan(wan: Sites) -> list[list[str]]:
    """What each rank prints when all three are on one host."""
    ranks = [Job(wan, "a1", f"{wan.gloo(rank, 3, loopback=True)} {DDP}") for rank in range(3)]
    printed = [job.finish() for job in ranks]
    expect(len({lines[-1] for lines in printed}) == 1, "even without the WAN, the ranks' weights differ")
    return printed


def train(wan: Sites, expected: list[list[str]], *, kill_broker: bool) -> str:
    """Returns the reservation's id."""
    reservation = wan.reserve("--rate 200Mbit/s --protect")
    wan.route(reservation)
    if kill_broker:
        wan.brokers[0].end()
        expect(not wan.listens("a", PORT), "the broker still listens")
    ranks = start_with_rank_0_last(wan, f"--save {wan.data}/weights.safetensors")
    ranks[0].wait_for_first_step()
    before = wan.lab.status()
    with path_cut(wan, ranks[0]):
        for rank, job in enumerate(ranks):
            expect_same(f"rank {rank}'s losses and weights", job.finish(), expected[rank])
    expect_heavy_steps(wan, before, STEPS - 1)
    print("  the same losses and weights on all 3 ranks")
    return reservation


def training(data: Path) -> None:
    with running(Sites, data, *TRIANGLE) as wan:
        expected = without_wan(wan)
        reservation = train(wan, expected, kill_broker=False)
        wan.as_tenant(f"copy a:/weights.safetensors b:/checkpoints --reservation {reservation} --wait")
        digest = hashlib.sha256((wan.out / "checkpoints/weights.safetensors").read_bytes()).hexdigest()
        expect_same("the checkpoint's weights", [f"weights {digest}"], expected[0][-1:])
        print("  the same weights in a checkpoint copied within the reservation")


def training_without_broker(data: Path) -> None:
    with running(Sites, data, *TRIANGLE) as wan:
        train(wan, without_wan(wan), kill_broker=True)
