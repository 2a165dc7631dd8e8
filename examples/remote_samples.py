"""Trains on what make_samples.py wrote, from a URL or a directory, and stores none of it. A batch is 25 MB."""

import argparse
import shlex
import zlib
from pathlib import Path
from typing import Any

import fsspec
import numpy
import torch
import webdataset
from torch import nn
from torch.utils.data import DataLoader

BATCH, WORKERS = 32, 2


def shards(root: str, token_file: Path | None) -> Any:
    """Streams whole shards, as WebDataset does, through curl."""
    urls = f"{root}/shards/{{0..3}}.tar"
    if token_file:
        # On curl's standard input, the token stays out of the process list.
        urls = f"pipe:sed 's/^/Authorization: Bearer /' {shlex.quote(str(token_file))} | curl -sSf -H @- {urls}"
    return webdataset.WebDataset(urls, shardshuffle=False).decode().to_tuple("npy", "cls")


class Files:
    """Lists the files by fsspec, and reads them in any order."""

    def __init__(self, root: str, token_file: Path | None) -> None:
        token = token_file and token_file.read_text().strip()
        self.options = {"headers": {"Authorization": f"Bearer {token}"}} if token else {}
        filesystem, path = fsspec.url_to_fs(f"{root}/files/", **self.options)
        self.paths = sorted(filesystem.find(path))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[numpy.ndarray, int]:
        with fsspec.open(self.paths[index], **self.options) as file:
            return numpy.load(file), int(self.paths[index].split("/")[-2])


def train(loader: DataLoader) -> None:
    model = nn.Sequential(nn.AvgPool2d(32), nn.Flatten(), nn.Linear(3 * 16 * 16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, (images, labels) in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(images / 255), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item()} crc {zlib.crc32(images.numpy()):08x}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=["webdataset", "fsspec"])
    parser.add_argument("root", help="such as https://10.2.0.1:7200, with its certificate in SSL_CERT_FILE")
    parser.add_argument("--token-file", type=Path, help="as `spanlease share --token-out` wrote it")
    args = parser.parse_args()

    torch.manual_seed(0)
    root = args.root.rstrip("/")
    if args.reader == "webdataset":
        train(DataLoader(shards(root, args.token_file), BATCH, num_workers=WORKERS))
    else:
        train(DataLoader(Files(root, args.token_file), BATCH, num_workers=WORKERS, shuffle=True))
