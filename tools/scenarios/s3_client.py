"""Reads a share with one S3 library, given nothing but the variables of `share --env-out`, and prints what it has read.

usage: s3_client.py LIBRARY [DIRECTORY]. With a directory, it prints what that library should. `write` puts a table there.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import boto3
import pyarrow.dataset
import pyarrow.fs
import s3fs
import webdataset

BUCKET = os.environ.get("SPANLEASE_BUCKET", "")


def line(key: str, content: bytes) -> str:
    return f"{key!r} {hashlib.sha256(content).hexdigest()}"


def by_boto3() -> Iterator[str]:
    """A large file is downloaded in parts, several at once."""
    s3 = boto3.client("s3")
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET):
        for key in (item["Key"] for item in page["Contents"]):
            s3.download_file(BUCKET, key, "download")
            yield line(key, Path("download").read_bytes())


def by_s3fs() -> Iterator[str]:
    files = s3fs.S3FileSystem()
    for path in files.find(BUCKET):
        with files.open(path, block_size=5 << 20) as file:
            yield line(path.removeprefix(f"{BUCKET}/"), b"".join(iter(lambda: file.read(1 << 20), b"")))


def rows(table: "pyarrow.dataset.Dataset") -> Iterator[str]:
    yield from map(str, table.to_table(columns=["id", "lang"], filter=pyarrow.dataset.field("id") < 50).to_pylist())


def by_pyarrow() -> Iterator[str]:
    files = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], tls_ca_file_path=os.environ["AWS_CA_BUNDLE"]
    )
    return rows(pyarrow.dataset.dataset(f"{BUCKET}/table", filesystem=files, partitioning="hive"))


def samples(shards: list[str]) -> Iterator[str]:
    return (line(it["__key__"], it["npy"]) for it in webdataset.WebDataset(shards, shardshuffle=False))


def by_webdataset() -> Iterator[str]:
    os.environ["CURL_CA_BUNDLE"] = os.environ["AWS_CA_BUNDLE"]
    s3, keys = boto3.client("s3"), [f"samples/shards/{number}.tar" for number in range(2)]
    return samples([s3.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key}) for key in keys])


def expected(library: str, root: Path) -> Iterator[str]:
    if library == "pyarrow":
        return rows(pyarrow.dataset.dataset(root / "table", partitioning="hive"))
    if library == "webdataset":
        return samples([f"{root}/samples/shards/{number}.tar" for number in range(2)])
    return (line(str(file.relative_to(root)), file.read_bytes()) for file in root.rglob("*") if file.is_file())


def main(library: str, root: str = "") -> None:
    if library == "write":
        table = pyarrow.table({"id": range(200_000), "lang": ["en", "de"] * 100_000})
        pyarrow.dataset.write_dataset(
            table, f"{root}/table", format="parquet", partitioning=["lang"], partitioning_flavor="hive"
        )
        return
    readers = {"boto3": by_boto3, "s3fs": by_s3fs, "pyarrow": by_pyarrow, "webdataset": by_webdataset}
    print(*sorted(expected(library, Path(root)) if root else readers[library]()), sep="\n")


main(*sys.argv[1:])
