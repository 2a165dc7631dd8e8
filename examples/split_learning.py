"""Split learning. The first and last layers stay on premises, and so do the samples and their labels.

The middle layers run in the data centre, which has to be started first. Each step moves 34 MB: activations there and
back, then gradients there and back.
"""

import argparse

import torch
from tensor_stream import TensorStream, address
from torch import nn

BATCH, FEATURES, WIDTH, CLASSES = 8192, 32, 256, 10
LEARNING_RATE = 0.003


def premises(stream: TensorStream, steps: int) -> None:
    first, last = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.ReLU()), nn.Linear(WIDTH, CLASSES)
    optimizer = torch.optim.Adam([*first.parameters(), *last.parameters()], LEARNING_RATE)
    for step in range(1, steps + 1):
        samples = torch.randn(BATCH, FEATURES)
        outgoing = first(samples)
        stream.send(activations=outgoing)
        returned = stream.receive()["activations"].requires_grad_()
        loss = nn.functional.cross_entropy(last(returned), samples[:, :CLASSES].argmax(dim=1))
        optimizer.zero_grad()
        loss.backward()
        stream.send(gradients=returned.grad)
        outgoing.backward(stream.receive()["gradients"])
        optimizer.step()
        print(f"step {step} loss {loss.item()}", flush=True)


def centre(stream: TensorStream) -> None:
    middle = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
    optimizer = torch.optim.Adam(middle.parameters(), LEARNING_RATE)
    while stream.has_more():
        incoming = stream.receive()["activations"].requires_grad_()
        outgoing = middle(incoming)
        stream.send(activations=outgoing)
        optimizer.zero_grad()
        outgoing.backward(stream.receive()["gradients"])
        stream.send(gradients=incoming.grad)
        optimizer.step()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("role", choices=["centre", "premises"])
parser.add_argument("address", type=address, help="HOST:PORT, where the centre listens or the premises connect")
parser.add_argument("--steps", type=int, default=6)
args = parser.parse_args()

torch.manual_seed(0)
if args.role == "centre":
    centre(TensorStream.accept(args.address))
else:
    premises(TensorStream.connect(args.address), args.steps)
