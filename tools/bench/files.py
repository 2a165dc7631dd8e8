"""The data that the benchmarks copy."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_large_file(path: Path, mebibytes: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    block = os.urandom(1 << 20)
    with path.open("wb") as file:
        for index in range(mebibytes):
            # Turned a little each time, so that a block in the wrong place would not compare equal.
            file.write(block[index:] + block[:index])


@contextmanager
def large_files() -> Iterator[Path]:
    """A directory in memory, with 500M/file and 4G/file."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        data = Path(scratch, "data")
        write_large_file(data / "500M/file", 500)
        write_large_file(data / "4G/file", 4096)
        yield data


def write_files(directory: Path, count: int, size: int, each: int) -> None:
    """Files that all differ, `each` of them in one directory."""
    block = os.urandom(size)
    for index in range(count):
        folder = f"{directory}/{index // each}"
        if index % each == 0:
            os.makedirs(folder)
        with open(f"{folder}/sample-{index}.bin", "wb", buffering=0) as file:
            file.write(index.to_bytes(8, "big") + block[8:])
