"""Unmodified S3 clients and a FUSE mount at site b, on a share of site a."""

from pathlib import Path

from tools.rig import TOOLS, Sites, expect, running, wait_for

from .cut import path_cut, twin_links
from .job import Job, expect_same
from .samples import expect_same_files, make_samples

CLIENT = f"{TOOLS}/s3-clients/bin/python -B {Path(__file__).with_name('s3_client.py').resolve()}"
RCLONE = "rclone --config /dev/null --s3-provider Other --s3-env-auth --ca-cert $AWS_CA_BUNDLE"


def in_share(wan: Sites, line: str) -> Job:
    return Job(wan, "b1", "sh -ec", f"set -a; . ./s3.env; NO_PROXY='*'; HOME=$PWD; exec {line}")


def s3_clients(data: Path) -> None:
    with running(Sites, data, *twin_links("ab")) as wan:
        make_samples(wan)
        wan.run("a", f"{CLIENT} write {data}")
        for name in [*(f"many/{number}" for number in range(1100)), "odd/a b+c%20&ü.txt", "odd/empty"]:
            (data / name).parent.mkdir(exist_ok=True)
            (data / name).write_text("" if name == "odd/empty" else name)
        reservation = wan.reserve("--rate 400Mbit/s --protect")
        wan.as_tenant(f"share {reservation} a:/ --listen b={wan.address('b')}:7200 --env-out s3.env")
        for library in ["boto3", "s3fs", "pyarrow", "webdataset"]:
            expected = wan.run("a", f"{CLIENT} {library} {data}").splitlines()
            expect_same(f"what {library} reads", in_share(wan, f"{CLIENT} {library}").finish(), expected)
            print(f"  the same {len(expected)} files, rows or samples with {library}")

        copy = in_share(wan, f"{RCLONE} copy --retries 1 --low-level-retries 1 :s3:$SPANLEASE_BUCKET rclone")
        with path_cut(wan, copy):
            copy.finish()
        expect_same_files(data, wan.dir / "rclone")
        print("  the same files with rclone")

        (wan.dir / "mount").mkdir()
        mount = in_share(wan, f"{RCLONE} mount --read-only :s3:$SPANLEASE_BUCKET mount")
        # The mount is seen only in the mount namespace that its host's commands have.
        mounted = Path(f"/proc/{mount.process.pid}/root{wan.dir}/mount")
        wait_for("the mount", lambda: mount.process.poll() is not None or (mounted / "odd").exists())
        mount.expect_running()
        expect_same_files(data, mounted)
        print("  the same files in rclone's mount")
        kept = [file for root in [wan.out, wan.dir / "b.agent", wan.dir / ".cache"] for file in root.rglob("*")]
        expect(
            sum(file.stat().st_size for file in kept if file.is_file()) < 100_000, "the reading site has stored data"
        )
