"""Copies from one bucket to another, through a proxy that adds 30 ms to each request."""

import json
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tools.rig import TOOLS, Failed, Link, Veth, running, wait_for

from .files import write_files
from .table import Row

ADDRESS, STORE_PORT, SLOW_PORT = "10.77.1.1", 8333, 9000
SETS = [("100 KB", 4000, 100_000), ("6 MB", 120, 6_000_000), ("1 GB", 1, 1_000_000_000)]


class Buckets(Veth):
    """SeaweedFS is on host a, in memory. The agents' roots are its buckets `from` and `into`."""

    def _start_agents(self) -> None:
        key = {"accessKey": secrets.token_hex(8), "secretKey": secrets.token_hex(16)}
        identity = {"name": "bench", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        self.write("s3.json", json.dumps({"identities": [identity]}))
        self.serve(
            "weed",
            "a",
            f"{TOOLS}/bin/weed server -dir={self.out} -ip={ADDRESS} -ip.bind={ADDRESS} -s3.ip.bind={ADDRESS} -s3"
            f" -s3.config=s3.json -s3.port={STORE_PORT} -s3.port.iceberg=0 -master.telemetry=false -volume.max=64"
            " -volume.minFreeSpace=0 -volume.preStopSeconds=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock",
        )
        proxy = Path(__file__).with_name("slow_proxy.py")
        self.serve("proxy", "a", f"{sys.executable} {proxy} {ADDRESS} {SLOW_PORT} {STORE_PORT} 30")
        remote = f"type = s3\nprovider = SeaweedFS\naccess_key_id = {key['accessKey']}\n"
        remote += f"secret_access_key = {key['secretKey']}\nendpoint = http://{ADDRESS}"
        # Two names for the slow one, or rclone would have the store copy the objects itself.
        ports = {"direct": STORE_PORT, "slow": SLOW_PORT, "other": SLOW_PORT}
        self.write("rclone.conf", "".join(f"[{name}]\n{remote}:{port}\n" for name, port in ports.items()))
        wait_for("the store", self._makes_buckets, interval=0.2)
        env = {
            "AWS_ENDPOINT_URL": f"http://{ADDRESS}:{SLOW_PORT}",
            "AWS_ACCESS_KEY_ID": key["accessKey"],
            "AWS_SECRET_ACCESS_KEY": key["secretKey"],
            "AWS_ALLOW_HTTP": "true",
            "NO_PROXY": "*",
        }
        for site, bucket in [("a", "from"), ("b", "into")]:
            self.invite(site, site)
            self.start_agent(site, f"--root s3://{bucket}", site, env)

    def _makes_buckets(self) -> bool:
        try:
            for bucket in ["from", "into"]:
                self.rclone(f"copyto wan.toml direct:{bucket}/ready --retries 1 --low-level-retries 1")
        except Failed:
            return False
        return True

    def rclone(self, line: str) -> None:
        self.run("b", f"env -u AWS_CA_BUNDLE NO_PROXY=* rclone --config rclone.conf {line}")


def s3(data: Path) -> Iterator[Row]:
    with running(Buckets, data, Link(100_000, 0)) as wan:
        for name, count, size in SETS:
            write_files(data / "objects", count, size, 1000)
            wan.rclone(f"copy --transfers 16 --no-check-dest {data}/objects direct:from/{size}")
            began = time.monotonic()
            wan.as_tenant(f"copy a:/{size} b:/ours/{size} --wait -q")
            between = time.monotonic()
            wan.rclone(f"copy --transfers 32 slow:from/{size} other:into/rclone/{size}")
            ours, rclone = (count * size * 8e-6 / took for took in [between - began, time.monotonic() - between])
            wan.rclone(f"check --download --checkers 16 {data}/objects direct:into/ours/{size}")
            shutil.rmtree(data / "objects")
            case = f"S3 to S3 with 30 ms for each request, {count:,} of {name}"
            result = f"{ours:.0f} Mbit/s, {ours / rclone:.2f}x rclone"
            yield Row(case, result, f"rclone {rclone:.0f} Mbit/s", "rclone's rate", ours >= rclone)
