"""Training across sites, through `route`."""

import hashlib
import json
import sys
import time
from functools import partial
from pathlib import Path

from tools.rig import PORT, TENANT_CONTEXT, TORCH, Sites, expect, peak_memory_mib, running, wait_for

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


def torchrun(data: Path) -> None:
    """Rank 0 is the job of `spanlease run`, which gives it its address and its interface."""
    with running(Sites, data, *twin_links("ab")) as wan:
        alone = [Job(wan, "a1", f"{wan.gloo(rank, 2, loopback=True)} {DDP}") for rank in range(2)]
        expected = [job.finish() for job in alone]
        wan.run("a1", f"ip route add {wan.broker_address} via {wan.address('a')}")
        launch = f"{TORCH} -m torch.distributed.run --nnodes 2 --master-addr {wan.address('a1')}"
        run = f"spanlease --context {TENANT_CONTEXT} run a b --rate 200Mbit/s --for 20s --protect"
        nets = f"--net a={wan.net('a')} --net b={wan.net('b')}"
        first = Job(
            wan, "a1", f"{run} {nets} -- sh -c", f"{launch} --node-rank 0 --local-addr $SPANLEASE_ADDRESS {DDP}"
        )
        wan.wait_for_port("a1", 29500)
        second = Job(
            wan, "b1", f"env GLOO_SOCKET_IFNAME=lan {launch} --node-rank 1 --local-addr {wan.address('b1')} {DDP}"
        )
        first.wait_for_first_step()
        with path_cut(wan, first):
            for rank, job in enumerate([first, second]):
                expect_same(f"rank {rank}'s losses and weights", job.finish(), expected[rank])
        [reservation] = json.loads(wan.as_tenant("list reservations --json"))
        expect(reservation["state"] == "succeeded", "the reservation has outlived the job")
        print("  the same losses and weights on both ranks")


def many_ranks(data: Path) -> None:
    """256 ranks, half at each site, with a connection between each two across the WAN."""
    with running(Sites, data, *twin_links("ab")) as wan:
        wan.route(wan.reserve("--rate 400Mbit/s --protect"))
        script = f"{sys.executable} {Path(__file__).with_name('mesh_rank.py').resolve()}"
        Job(wan, "b1", f"{script} listen {wan.address('b1')} 128").wait_for_first_step()
        started = time.monotonic()
        expect_same("the echoes", Job(wan, "a1", f"{script} dial {wan.address('b1')} 128").finish(), ["16384"])
        memory = max(map(peak_memory_mib, wan.agent_pids()))
        print(f"  16,384 connections at once, in {time.monotonic() - started:.0f} s and {memory:.0f} MiB of an agent")
