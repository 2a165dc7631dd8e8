"""A training loop that publishes its checkpoints at other sites, and trains on while they travel.

usage: publish_checkpoints.py /data/run hq:/run paris:/models oslo:/models

The first two arguments are one directory, as this host and as its endpoint see it.
"""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

import spanlease

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("source")
parser.add_argument("destinations", nargs="+")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--every", type=int, default=10, help="the steps from one checkpoint to the next")
args = parser.parse_args()


def publish(name: str) -> spanlease.types.Transfer:
    """At each site the directory appears whole, `latest` then leads to it, and the last two are kept."""
    return spanlease.submit(
        f"{args.source}/{name}",
        [f"{destination}/{name}" for destination in args.destinations],
        atomic=True,
        latest=True,
        keep=2,
        # Only what differs from the last checkpoint is sent. A base is one path for all destinations.
        base=f"{args.destinations[0].partition(':')[2]}/latest" if len(saved) > 1 else None,
        within="30m",
        labels={"checkpoint": name},
    )


def report(transfer: spanlease.types.Transfer) -> None:
    try:
        done = spanlease.wait(transfer, timeout="1h")
    except spanlease.TimedOut:
        # It would go on, and hold up all that follow.
        spanlease.cancel(transfer)
        raise
    name = done["labels"]["checkpoint"]
    print(f"published {name}: {done['wan_bytes']} of {done['size_bytes']} bytes sent", flush=True)


@contextmanager
def tolerated() -> Iterator[None]:
    """Training matters more than one checkpoint, whose place the next one takes."""
    try:
        yield
    except spanlease.Error as error:
        print(f"not published: {error}", flush=True)


model = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
saved: list[Path] = []
travelling = None

for step in range(1, args.steps + 1):
    samples = torch.randn(32, 512)
    loss = nn.functional.cross_entropy(model(samples), samples[:, :10].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % args.every and step < args.steps:
        continue

    saved.append(args.directory / f"step-{step}")
    saved[-1].mkdir(parents=True)
    weights = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(weights, saved[-1] / "model.safetensors")
    if travelling:
        with tolerated():
            report(travelling)
    travelling = None
    with tolerated():
        travelling = publish(saved[-1].name)
    # The difference is worked out here, so the checkpoint before the one that travels has to stay.
    while len(saved) > 2:
        shutil.rmtree(saved.pop(0))

# The job has not succeeded until its last checkpoint is everywhere.
report(travelling or publish(saved[-1].name))
