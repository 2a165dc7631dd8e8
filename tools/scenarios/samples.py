"""Samples that are at site a, and are needed at site b."""

import subprocess
from pathlib import Path

from tools.rig import BINARY, TORCH, Sites, expect, running

from .cut import expect_heavy_steps, path_cut, twin_links
from .job import EXAMPLES, Job, expect_same

# Python and rclone read the first, and curl the second.
TRUST = "SSL_CERT_FILE=share.pem CURL_CA_BUNDLE=share.pem"


def make_samples(wan: Sites) -> Path:
    Job(wan, "a", f"{TORCH} {EXAMPLES}/make_samples.py {wan.data}/samples").finish()
    return wan.data / "samples"


def expect_same_files(source: Path, copy: Path) -> None:
    compared = subprocess.run(["diff", "-rq", source, copy], capture_output=True, text=True, check=False)
    expect(compared.returncode == 0, f"the files differ:\n{compared.stdout}{compared.stderr}")


def migration(data: Path) -> None:
    with running(Sites, data, *twin_links("ab")) as wan:
        samples = make_samples(wan)
        (wan.dir / "bin").mkdir()
        (wan.dir / "bin/spanlease").symlink_to(BINARY)
        settings = f"PATH={wan.dir}/bin SPANLEASE_CONTEXT=acme.context"
        job = Job(wan, "a", f"env {settings} {EXAMPLES}/migrate.sh a:/samples b:/train 1h")
        with path_cut(wan, job):
            job.finish()
        expect_same_files(samples, wan.out / "train")
        print("  the same files")


def load(wan: Sites, reader: str, samples: Path, url: str) -> None:
    example = f"{TORCH} {EXAMPLES}/remote_samples.py {reader}"
    expected, before = Job(wan, "a1", f"{example} {samples}").finish(), wan.lab.status()
    trainer = Job(wan, "b1", f"env {TRUST} {example} {url} --token-file share.token")
    trainer.wait_for_first_step()
    with path_cut(wan, trainer):
        expect_same(f"the batches and losses with {reader}", trainer.finish(), expected)
    expect_heavy_steps(wan, before, len(expected))
    print(f"  the same batches and losses with {reader}")


def download(wan: Sites, samples: Path, url: str) -> None:
    token = (wan.dir / "share.token").read_text().strip()
    (wan.dir / "header").write_text(f"Authorization: Bearer {token}\n")
    (wan.dir / "rclone.conf").write_text(f"[share]\ntype = http\nurl = {url}\nheaders = Authorization,Bearer {token}\n")
    # Neither may try again, or a connection that the cut broke would go unseen.
    curl = f"curl -sSf -H @header --create-dirs -o curl/#1.tar {url}/shards/[0-3].tar"
    rclone = "rclone --config rclone.conf copy --retries 1 --low-level-retries 1 share: rclone"
    for tool, line, source in [("curl", curl, samples / "shards"), ("rclone", rclone, samples)]:
        job = Job(wan, "b1", f"env NO_PROXY=* {TRUST} {line}")
        with path_cut(wan, job):
            job.finish()
        expect_same_files(source, wan.dir / tool)
        print(f"  the same files with {tool}")


def remote_samples(data: Path) -> None:
    with running(Sites, data, *twin_links("ab")) as wan:
        samples, address = make_samples(wan), f"{wan.address('b')}:7200"
        reservation = wan.reserve("--rate 400Mbit/s --protect")
        wan.as_tenant(
            f"share {reservation} a:/samples --listen b={address} --token-out share.token --cert-out share.pem"
        )
        for reader in ["webdataset", "fsspec"]:
            load(wan, reader, samples, f"https://{address}")
        download(wan, samples, f"https://{address}")
