"""Copies at the tightest deadline that a quote offers, beginning with agents that have only tested themselves."""

import os
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path

from tools.bench.files import write_files, write_large_file
from tools.bench.table import Row
from tools.rig import expect, running, wait_for

from .layout import TwoSites, places

ROUNDS, FILE_BYTES = 25, 4096
# For each storage and link: the MiB of the one large file, and the number of small ones. Each takes some seconds.
VOLUMES = {
    ("tmpfs", "100Gbit/s"): (3072, 100_000),
    ("disk", "100Gbit/s"): (2048, 40_000),
    ("tmpfs", "100Mbit/s"): (56, 13_000),
    ("disk", "100Mbit/s"): (56, 13_000),
}


@dataclass
class Kind:
    storage: str
    link: str
    name: str
    size: int
    files: int
    # For each copy, the seconds promised and taken. One that was refused has none.
    times: list[tuple[float, float]] = field(default_factory=list)


def copy(sites: TwoSites, kind: Kind, destination: Path) -> None:
    ends = {"source": f"{kind.storage}-a", "destination": f"{kind.storage}-b"}
    volume = {"size_bytes": kind.size, "file_count": kind.files}
    within = sites.tenant.call("POST", "/quotes", ends | volume | {"within_s": 1})["refusal"]["earliest_within_s"]
    request = places(kind.storage, f"/{kind.name}", f"/{kind.name}") | volume | {"within_s": within}
    task = sites.tenant.call("POST", "/transfers", request)["id"]
    done = wait_for("the copy", partial(sites.ended, task), 600, 0.2)
    if done["state"] != "refused":
        expect(done["state"] == "succeeded" and done["transferred_bytes"] == kind.size, f"it has gone wrong: {done}")
        took = datetime.fromisoformat(done["finished_at"]) - datetime.fromisoformat(done["created_at"])
        kind.times.append((within, took.total_seconds()))
        shutil.rmtree(destination / kind.name)
    print(f"  {kind.storage} {kind.name}: {done['state']}, {kind.times[-1:]}", flush=True)
    # What the deletion leaves the disk to do would be a fault of the next copy's.
    subprocess.run(["sync", "--file-system", destination], check=True)


def summary(times: list[tuple[float, float]]) -> tuple[int, float]:
    return sum(took <= within for within, took in times), statistics.median(within / took for within, took in times)


def tightest(_: Path) -> Iterator[Row]:
    with running(TwoSites) as sites:
        roots = {"tmpfs": sites.add_pair("tmpfs", Path("/dev/shm")), "disk": sites.add_pair("disk", Path("/var/tmp"))}
        kinds = []
        for (storage, link), (mebibytes, count) in VOLUMES.items():
            large, small = (f"{size}-{link.removesuffix('/s')}" for size in ("large", "small"))
            write_large_file(roots[storage][0] / large / "file", mebibytes)
            write_files(roots[storage][0] / small, count, FILE_BYTES, 1000)
            kinds += [
                Kind(storage, link, large, mebibytes << 20, 1),
                Kind(storage, link, small, count * FILE_BYTES, count),
            ]
        os.sync()
        for _round, kind in product(range(ROUNDS), kinds):
            sites.set_link(kind.link)
            copy(sites, kind, roots[kind.storage][1])
    for kind in kinds:
        (kept, ratio), took = summary(kind.times), statistics.median(took for _, took in kind.times)
        files = "One large file" if kind.files == 1 else "Files of 4 KiB"
        case = f"{files} on {kind.storage} over {kind.link.replace('100', '100 ')}, at the tightest deadline"
        yield Row(
            case,
            f"{kept} of {ROUNDS} on time; promised {ratio:.2f}x the time taken",
            f"each takes {took:.1f} s",
            "",
            None,
        )
    (kept, ratio), count = summary([it for kind in kinds for it in kind.times]), ROUNDS * len(kinds)
    refused = f"{count - sum(len(kind.times) for kind in kinds)} refused after the quote"
    yield Row(f"All {count} of those", f"{kept} on time", refused, f"{count - 1}", kept >= count - 1)
    yield Row("Their median promise, over the time taken", f"{ratio:.2f}x", "", "1.5x", ratio <= 1.5)
