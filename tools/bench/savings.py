"""Compression and deltas, on real weights. With no names it runs all cases, and rewrites their table in the docs."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tools.rig import TOOLS, Link, Veth, Wan, running, select

from .files import write_large_file
from .peers import OverSsh
from .table import Row, run_table

LINK = Link(200, 10)
WEIGHTS = TOOLS / "checkpoints"
FILE = "model.safetensors"
MIB = 1 << 20
RSYNC_ZSTD = "-z --compress-choice=zstd"


@dataclass(frozen=True)
class Cost:
    """The bytes are those of the IP packets toward the destination, and `back` those of the others."""

    sent: int
    back: int
    seconds: float

    def of(self, size: int) -> str:
        return f"{self.sent / size:.3f} (and {self.back / size:.3f} back) in {self.seconds:.1f} s"


def with_torch(*words: object) -> Any:
    line = [f"{TOOLS}/torch/bin/python", "-B", "tools/bench/checkpoints.py", *map(str, words)]
    return json.loads(subprocess.check_output(line, text=True) or "null")


def fetch(data: Path, name: str) -> None:
    if not WEIGHTS.exists():
        with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
            with_torch("make", f"{scratch}/all")
            Path(scratch, "all").rename(WEIGHTS)
    shutil.copytree(WEIGHTS / name, data / name, dirs_exist_ok=True)


def measure(wan: Wan, name: str, copy: Callable[[], object]) -> Cost:
    """Of one copy of a directory, which is then compared and removed."""

    def carried() -> list[int]:
        return [wan.lab.status()["links"][0][way]["carried_bytes"] for way in ("forward", "reverse")]

    before, started = carried(), time.monotonic()
    copy()
    seconds, (sent, back) = (
        time.monotonic() - started,
        (now - then for now, then in zip(carried(), before, strict=True)),
    )
    subprocess.run(["diff", "-r", wan.data / name, wan.out / name], check=True)
    shutil.rmtree(wan.out / name)
    wan.wait_for_release()
    return Cost(sent, back, seconds)


def ours(wan: Wan, name: str, flags: str = "") -> Cost:
    return measure(wan, name, lambda: wan.as_tenant(f"copy a:/{name} b:/{name} --wait -q {flags}"))


def rsync(peers: OverSsh, name: str, flags: str) -> Cost:
    return measure(peers.wan, name, lambda: peers.rsync_with(name, flags))


def offline(tool: str, packed: int, size: int, seconds: float) -> str:
    """For a tool that only makes a file. The time to send that is worked out from the link's rate."""
    return f"{tool} {packed / size:.3f} in {seconds:.1f} + {packed * 8e-6 / LINK.mbit:.1f} s"


def weights(data: Path) -> Iterator[Row]:
    for name, case, target in [
        ("bf16", "bf16 weights (SmolLM2-135M)", 0.71),
        ("fp32", "fp32 weights (DistilGPT2)", 0.87),
    ]:
        fetch(data, name)
        size, (packed, seconds) = (data / name / FILE).stat().st_size, with_torch("zipnn", data / name / FILE)
        with running(Wan, data, LINK) as wan:
            cost, peer = ours(wan, name), rsync(OverSsh(wan), name, RSYNC_ZSTD)
        beside = f"{offline('zipnn', packed, size, seconds)}; `rsync -z` {peer.of(size)}"
        yield Row(case, cost.of(size), beside, str(target), cost.sent <= target * size)


def text(data: Path) -> Iterator[Row]:
    files = sorted(it for it in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in it.parts)
    lines = (json.dumps({"name": it.name, "text": it.read_text(errors="replace")}) + "\n" for it in files)
    (file := data / "text/samples.jsonl").parent.mkdir(parents=True)
    file.write_text("".join(lines))
    size, zstd = file.stat().st_size, len(subprocess.check_output(["zstd", "-3", "-c", file]))
    with running(Wan, data, LINK) as wan:
        cost, peer = ours(wan, "text"), rsync(OverSsh(wan), "text", RSYNC_ZSTD)
    yield Row(
        f"{size / 1e6:.0f} MB of JSON Lines (Python's library)",
        f"{cost.of(size)}, {cost.sent / zstd:.2f}x `zstd -3`",
        f"`zstd -3` {zstd / size:.3f}; `rsync -z` {peer.of(size)}",
        "1.1x",
        cost.sent <= 1.1 * zstd,
    )


def xdelta(earlier: Path, later: Path) -> str:
    started, size = time.monotonic(), later.stat().st_size
    options = ["-B", str(earlier.stat().st_size), "-c", "-s", str(earlier)]
    patch = subprocess.check_output(["xdelta3", "-e", *options, later])
    subprocess.run(["xdelta3", "-d", *options], input=patch, stdout=subprocess.DEVNULL, check=True)
    return offline("xdelta3", len(patch), size, time.monotonic() - started)


def base(data: Path) -> Iterator[Row]:
    steps = [
        ("percent", "The next bf16 checkpoint with `--base`, with values drawn afresh", 0.025),
        ("rl", "The same after a real step of AdamW at a rate of 1e-6", None),
        ("sft", "The same at 2e-5", None),
    ]
    for name, case, target in steps:
        fetch(data, name)
        earlier, later = (data / name / step / FILE for step in "12")
        size = later.stat().st_size
        with running(Wan, data, LINK) as wan:
            shutil.copytree(earlier.parent, wan.out / name / "1")
            cost = ours(wan, f"{name}/2", f"--base /{name}/1")
            peer = rsync(OverSsh(wan), f"{name}/2", f"{RSYNC_ZSTD} --ignore-times --copy-dest={wan.out}/{name}/1")
        case += f": {with_torch('changed', earlier, later):.1%} changed"
        beside = f"{xdelta(earlier, later)}; `rsync -z` {peer.of(size)}"
        yield Row(
            case, cost.of(size), beside, str(target or "none"), None if target is None else cost.sent <= target * size
        )
        shutil.rmtree(data / name)


def edits(data: Path) -> Iterator[Row]:
    old, (inserted, changed, appended) = os.urandom(200 * MIB), (os.urandom(MIB) for _ in range(3))
    first, second = 50 * MIB + 12_345, 120 * MIB + 54_321
    (data / "edited").mkdir(parents=True)
    (data / "edited/file").write_bytes(
        old[:first] + inserted + old[first:second] + changed + old[second + MIB :] + appended
    )
    with running(Wan, data, LINK) as wan:
        costs, peers = [], OverSsh(wan)
        for copy in [partial(ours, wan, "edited"), partial(rsync, peers, "edited", "")]:
            (wan.out / "edited").mkdir()
            (wan.out / "edited/file").write_bytes(old)
            costs.append(copy())
    own, peer = (f"{it.sent / MIB:.2f} MiB (and {it.back / MIB:.2f} back) in {it.seconds:.1f} s" for it in costs)
    case = "1 MiB each inserted, changed and appended in 200 MiB of random data"
    yield Row(case, own, f"rsync {peer}", "5 MiB", costs[0].sent + costs[0].back <= 5 * MIB)


def on_and_off(wan: Wan, name: str, runs: int) -> tuple[float, float]:
    """The median Mbit/s with the defaults and with `--compress off`, which take turns at going first."""

    def rate(flags: str) -> float:
        result = wan.timed(name, lambda: wan.as_tenant(f"copy a:/{name} b:/{name} --wait -q {flags}"))
        wan.wait_for_release()
        return result

    # Whoever goes first pays for memory that a virtual machine has never touched.
    rate("")
    rates: dict[str, list[float]] = {"": [], "--compress off": []}
    for run in range(runs):
        for flags in sorted(rates, reverse=run % 2 == 1):
            rates[flags].append(rate(flags))
    return median(rates[""]), median(rates["--compress off"])


def compared(case: str, rates: tuple[float, float], target: float | None) -> Row:
    on, off = rates
    result, beside = f"{on:,.0f} Mbit/s, {on / off:.2f}x", f"`--compress off` {off:,.0f} Mbit/s"
    return Row(case, result, beside, f"{target}x" if target else "none", None if target is None else on >= target * off)


def repeat_weights(data: Path, times: int) -> str:
    """Much further apart than any window, so that nothing is gained by it."""
    fetch(data, "bf16")
    (data / (name := f"bf16x{times}")).mkdir()
    (data / name / "file").write_bytes((data / "bf16" / FILE).read_bytes() * times)
    return name


def veth(data: Path) -> Iterator[Row]:
    write_large_file(data / "random/file", 2048)
    with running(Veth, data, Link(100_000, 0)) as wan:
        yield compared("2 GiB of random data on a bare veth", on_and_off(wan, "random", 8), 0.97)
        shutil.rmtree(data / "random")
        yield compared(
            "The bf16 weights 8 times over on that veth", on_and_off(wan, name := repeat_weights(data, 8), 8), None
        )
        shutil.rmtree(data / name)


def gigabit(data: Path) -> Iterator[Row]:
    name = repeat_weights(data, 1)
    with running(Wan, data, Link(1000, 10)) as wan:
        yield compared("The bf16 weights at 1 Gbit/s", on_and_off(wan, name, 4), 1.25)


def main(names: list[str]) -> None:
    cases = select("make bench-savings", [weights, text, base, edits, veth, gigabit], names, root=True)
    version = subprocess.check_output(["rsync", "--version"], text=True).split()[2]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        run_table("make bench-savings", cases, Path(scratch, "data"), publishes=not names, beside=f"rsync {version}")


main(sys.argv[1:])
