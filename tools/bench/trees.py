"""Copies to several destinations. usage: TOPOLOGIES [CASE...]. With no case it runs all, and rewrites their table in the docs."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import combinations
from pathlib import Path
from statistics import median

from tools.rig import TOOLS, Json, Link, Routed, expect, peak_memory_mib, running, select, wait_for

from .b4 import B4, SEEDS, workload
from .files import write_large_file
from .table import Row, run_table

MIB = 400
PEER = f"{TOOLS}/torrent/bin/python -B {Path(__file__).with_name('torrent_peer.py').resolve()}"
MESH = {"ab": 120, "ac": 60, "ad": 40, "bc": 90, "be": 70, "cd": 100, "cf": 50, "de": 80, "ef": 110, "bf": 30}


@dataclass(frozen=True)
class Result:
    seconds: float
    # How often the file has left the source, in IP bytes.
    copies: float
    # How much of the machine was busy meanwhile.
    cores: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s and {self.copies:.2f} copies"


def star(count: int) -> list[Link]:
    """The uplink leads to b, which has a wide link to each other destination."""
    return [Link(300, 10), *(Link(1000, 2, between=("b", site)) for site in "cdefghi"[: count - 1])]


def busy_seconds() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def measure(wan: Routed, sites: list[str], copy: Callable[[], float]) -> Result:
    """`copy` returns its seconds. Each site's file is then compared and removed."""

    def sent() -> int:
        status = zip(wan.links, wan.lab.status()["links"], strict=True)
        return sum(counters["forward"]["carried_bytes"] for link, counters in status if link.between[0] == "a")

    before, busy, seconds, source = sent(), busy_seconds(), copy(), wan.data / "set/file"
    cores = (busy_seconds() - busy) / seconds
    copies = (sent() - before) / source.stat().st_size
    for site in sites:
        subprocess.run(["cmp", source, wan.out / site / "set/file"], check=True)
        shutil.rmtree(wan.out / site / "set")
    return Result(seconds, copies, cores)


def submit(wan: Routed, sites: list[str], flags: str = "") -> str:
    return wan.as_tenant(f"copy a:/set {' '.join(f'{site}:/set' for site in sites)} --within 1h {flags} -q").strip()


def in_tasks(wan: Routed, tasks: list[list[str]], flags: str = "") -> Result:
    def copy() -> float:
        started = time.monotonic()
        for task in [submit(wan, sites, flags) for sites in tasks]:
            wan.as_tenant(f"wait {task}")
        return time.monotonic() - started

    return measure(wan, [site for sites in tasks for site in sites], copy)


def by_torrent(wan: Routed) -> Result:
    """The time to make the torrent, and for the seed to check its file, is not counted."""

    def copy() -> float:
        wan.run("a", f"{PEER} make {wan.data}/set/file set.torrent")
        peers = []
        for index, site in enumerate(wan.sites):
            directory = wan.data / "set" if site == "a" else wan.out / site / "set"
            addresses = [wan.facing(other, site) for other in wan.sites[:index]]
            peers.append(wan.start(site, f"{PEER} run set.torrent {directory}", *addresses))

        def all_say(word: str) -> None:
            expect(all(it.stdout and it.stdout.readline().strip() == word for it in peers), "a peer has failed")

        all_say("ready")
        started, go = time.monotonic(), wan.dir / wan.write("go", "")
        all_say("done")
        seconds = time.monotonic() - started
        go.unlink()
        for peer in peers:
            peer.terminate()
            peer.wait()
        return seconds

    return measure(wan, wan.sites[1:], copy)


def middle(results: list[Result]) -> Result:
    return sorted(results, key=lambda it: it.seconds)[len(results) // 2]


def beside(wan: Routed) -> str:
    return f"separate copies {in_tasks(wan, [[site] for site in wan.sites[1:]])}; libtorrent {by_torrent(wan)}"


def uplink(data: Path, count: int) -> Row:
    write_large_file(data / "set/file", MIB)
    with running(Routed, data, *star(count)) as wan:
        single, ours = in_tasks(wan, [["b"]]), middle([in_tasks(wan, [wan.sites[1:]]) for _ in range(3)])
        times, case = ours.seconds / single.seconds, f"{MIB} MiB over one 300 Mbit/s uplink to {count} destinations"
        figure = f"{ours}, {times:.2f}x the time of one; {ours.cores:.1f} cores busy"
        met = ours.copies <= 1.1 and times <= 1.15
        return Row(case, figure, f"one copy {single}; {beside(wan)}", "1.1 copies, 1.15x", met)


def three(data: Path) -> Iterator[Row]:
    yield uplink(data, 3)


def eight(data: Path) -> Iterator[Row]:
    yield uplink(data, 8)


def least_max_flow(links: dict[str, int]) -> int:
    """That is the narrowest cut with the source on one side."""
    others = sorted(set("".join(links)) - {"a"})
    sides = ({"a", *some} for count in range(len(others)) for some in combinations(others, count))
    return min(sum(mbit for ends, mbit in links.items() if len(side & set(ends)) == 1) for side in sides)


def mesh(data: Path) -> Iterator[Row]:
    """The peers run in the slower mesh. The larger file shows how much of the time is the start."""
    for part_of_rates, mib in [(0.5, 160), (1, 160), (1, 640)]:
        write_large_file(data / "set/file", mib)
        rates = {ends: round(mbit * part_of_rates) for ends, mbit in MESH.items()}
        links = [Link(mbit, 8 + n, between=(ends[0], ends[1])) for n, (ends, mbit) in enumerate(rates.items())]
        with running(Routed, data, *links) as wan:
            ours, bound = middle([in_tasks(wan, [wan.sites[1:]]) for _ in range(3)]), least_max_flow(rates)
            part = mib * 8 * 1.048576 / ours.seconds / bound
            yield Row(
                f"{mib} MiB to 5 others in a mesh of {len(MESH)} unequal links, whose least max-flow is {bound} Mbit/s",
                f"{ours}, {part:.0%} of that; {ours.cores:.1f} cores busy",
                beside(wan) if part_of_rates < 1 else "",
                "85%",
                part >= 0.85,
            )


def others_seconds(wan: Routed, kills: bool) -> float:
    """How long all but b take, which the source feeds."""
    task = submit(wan, wan.sites[1:])

    def show() -> Json:
        return dict(json.loads(wan.as_tenant(f"show {task} --json")))

    if kills:
        wait_for("half of it", lambda: show()["destinations"][0]["transferred_bytes"] >= MIB << 19)
        expect(show()["trees"][0]["hops"][0]["to"] == "b", "b is no relay")
        wan.agents["b"].end()
    for destination in show()["destinations"][1:]:
        wan.as_tenant(f"wait {destination['id']}")
    if kills:
        wan.agents["b"].start()
    measure(wan, wan.sites[1:], lambda: len(wan.as_tenant(f"wait {task}")))
    ended = show()
    last = max(datetime.fromisoformat(it["finished_at"]) for it in ended["destinations"][1:])
    return (last - datetime.fromisoformat(ended["created_at"])).total_seconds()


def kill(data: Path) -> Iterator[Row]:
    write_large_file(data / "set/file", MIB)
    with running(Routed, data, *star(3), Link(1000, 2, between=("c", "d"))) as wan:
        whole = median(others_seconds(wan, kills=False) for _ in range(3))
        lost = sorted(others_seconds(wan, kills=True) - whole for _ in range(3))
    case = "The first of 3 destinations, which feeds the others, is killed half-way"
    yield Row(
        case,
        f"they lose {lost[1]:.1f} s; at worst of 3, {lost[2]:.1f} s",
        f"{whole:.1f} s without",
        "2 s",
        lost[2] <= 2,
    )


def memory(data: Path) -> Iterator[Row]:
    """The relay's two children cannot keep step, since one has a link of a third of the other's rate."""
    links, peaks = [Link(900, 10), Link(900, 2, between=("b", "c")), Link(300, 2, between=("b", "d"))], []
    for mib in [128, 1536]:
        write_large_file(data / "set/file", mib)
        with running(Routed, data, *links, flags="--memory 256MB") as wan:
            in_tasks(wan, [["c", "d"]], "--via b")
            peaks.append(peak_memory_mib(wan.agents["b"].child.pid) * 1.048576)
    case = "A pure relay's peak memory, with `--memory 256MB`"
    yield Row(case, f"{peaks[1]:.0f} MB for 1.5 GiB", f"{peaks[0]:.0f} MB for 128 MiB", "256 MB", max(peaks) <= 256)


def b4(_: Path) -> Iterator[Row]:
    """A volume counts once for each destination. Separate copies count even where others of their request are refused."""
    with tempfile.TemporaryDirectory() as scratch:
        network = B4(Path(sys.argv[1]), Path(scratch))
        for per_slot in [3, 6, 12]:
            offered = trees = whole = parts = 0.0
            for seed in range(SEEDS):
                rng, requests = random.Random(seed), workload(network.sites, per_slot, seed)
                for request in requests:
                    request["to"] = rng.sample([it for it in network.sites if it != request["from"]], rng.randint(3, 6))
                separate = [it | {"id": f"{it['id']}-{site}", "to": site} for it in requests for site in it["to"]]
                taken = {outcome["id"] for outcome in network.simulate(separate) if outcome["admitted"]}
                for request, outcome in zip(requests, network.simulate(requests), strict=True):
                    size, count = request["size_bytes"], len(request["to"])
                    some = sum(f"{request['id']}-{site}" in taken for site in request["to"])
                    offered, trees = offered + size * count, trees + size * count * outcome["admitted"]
                    whole, parts = whole + size * count * (some == count), parts + size * some
            yield Row(
                f"Volume admitted on B4, with 3 to 6 destinations and {per_slot} arrivals a slot",
                f"{trees / offered:.0%} of what is asked, {trees / parts:.2f}x",
                f"separate copies {parts / offered:.0%}; only {whole / offered:.0%} is in requests that reach all, "
                f"and trees admit {trees / whole:.1f}x that",
                "2x",
                trees >= 2 * parts,
            )


def main(names: list[str]) -> None:
    cases = select("make bench-trees", [three, eight, mesh, kill, memory, b4], names, root=True)
    ask = [f"{TOOLS}/torrent/bin/python", "-c", "import libtorrent; print(libtorrent.__version__)"]
    version = subprocess.check_output(ask, text=True).strip()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        run_table("make bench-trees", cases, Path(scratch, "data"), publishes=not names, beside=f"libtorrent {version}")


main(sys.argv[2:])
