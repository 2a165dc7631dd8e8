"""Writes 192 random images of 786 kB twice: as WebDataset shards in DIR/shards, and as DIR/files/LABEL/N.npy."""

import argparse
from pathlib import Path

import numpy
import webdataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dir", type=Path)
root = parser.parse_args().dir

random = numpy.random.default_rng(0)
(root / "shards").mkdir(parents=True)
with webdataset.ShardWriter(f"{root}/shards/%d.tar", maxcount=48, verbose=0) as shards:
    for number in range(192):
        image, label = random.integers(256, size=(3, 512, 512), dtype=numpy.uint8), number % 4
        shards.write({"__key__": str(number), "npy": image, "cls": label})
        (root / f"files/{label}").mkdir(parents=True, exist_ok=True)
        numpy.save(root / f"files/{label}/{number}.npy", image)
