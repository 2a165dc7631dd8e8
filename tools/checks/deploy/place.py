"""A scratch directory, and the commands and servers that a check runs in it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
CHECKOUT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("SPANLEASE", CHECKOUT / "target/release/spanlease")).resolve()
TOOLS = [CHECKOUT / "target/tools" / path for path in ("bin", "deploy/bin", "dockerfile/node_modules/.bin")]
PATIENCE_S = 90


class Failed(Exception):
    """A command has failed, or something is not as it should be."""


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise Failed(complaint)


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    """Tries until the attempt neither fails nor returns something false."""
    deadline, last = time.monotonic() + PATIENCE_S, ""
    while time.monotonic() < deadline:
        try:
            if value := attempt():
                return value
        except Failed as failure:
            last = f": {failure}"
        time.sleep(0.3)
    raise Failed(f"gave up waiting for {what}{last}")


class Place:
    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.servers: list[subprocess.Popen[bytes]] = []
        path = os.pathsep.join([str(directory / "bin"), *map(str, TOOLS), os.environ["PATH"], "/usr/sbin", "/sbin"])
        # Nothing else is inherited, so no command finds the user's own cluster, broker or proxy.
        self.env = {"PATH": path, "HOME": str(directory)}

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["Place"]:
        with tempfile.TemporaryDirectory(prefix="spanlease-deploy-") as name:
            place = cls(Path(name))
            place.run(f"mount -t tmpfs -o mode=755 scratch {name}")
            try:
                place.run(f"ip link set lo up; mkdir bin; ln -s '{BINARY}' bin/spanlease; ln -s '{CHECKOUT}/deploy' .")
                yield place
            except Failed as failure:
                for log in sorted(place.dir.glob("*.log")):
                    print(f"-- {log.name}", *log.read_text().splitlines()[-8:], sep="\n")
                sys.exit(str(failure))
            finally:
                for server in place.servers:
                    server.kill()
                place.run(f"umount --lazy {name}")

    def run(self, script: str, stdin: str = "") -> str:
        command = ["bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=self.dir, env=self.env, input=stdin, text=True, capture_output=True, timeout=300, check=False
        )
        expect(done.returncode == 0, f"`{script}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def refuses(self, script: str, cause: str) -> None:
        said = self.run(f"! {{ {script}; }} 2>&1")
        expect(cause in said, f"`{script}` failed, but not for {cause}: {said}")

    def follow(self, page: str, heading: str) -> str:
        """Runs the commands that the docs give."""
        return self.run(self.run(f"'{CHECKOUT}/tools/scripts/commands-in.sh' '{CHECKOUT}/docs/{page}' '{heading}'"))

    def start(self, name: str, command: str) -> subprocess.Popen[bytes]:
        with (self.dir / f"{name}.log").open("w") as log:
            words = ["bash", "-c", f"exec {command}"]
            server = subprocess.Popen(words, cwd=self.dir, env=self.env, stdout=log, stderr=log)
        self.servers.append(server)
        return server
