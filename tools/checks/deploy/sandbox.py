"""A scratch directory, and the commands and servers that a check runs in it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from tools.rig import BINARY, TOOLS, Failed, expect, print_logs, wait_for

T = TypeVar("T")
CHECKOUT = Path.cwd()
PROGRAMS = [TOOLS / path for path in ("bin", "deploy/bin", "dockerfile/node_modules/.bin")]


def retry(what: str, attempt: Callable[[], T | None]) -> T:
    """Tries until the attempt neither fails nor returns something false."""
    last = ""

    def check() -> T | None:
        nonlocal last
        try:
            return attempt()
        except Failed as failure:
            last = f": {failure}"
            return None

    try:
        return wait_for(what, check, 90, 0.3)
    except TimeoutError as timeout:
        raise Failed(f"{timeout}{last}") from None


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.servers: list[subprocess.Popen[bytes]] = []
        path = os.pathsep.join([str(directory / "bin"), *map(str, PROGRAMS), os.environ["PATH"], "/usr/sbin", "/sbin"])
        # Nothing else is inherited, so no command finds the user's own cluster, broker or proxy.
        self.env = {"PATH": path, "HOME": str(directory)}

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["Sandbox"]:
        with tempfile.TemporaryDirectory(prefix="spanlease-deploy-") as name:
            sandbox = cls(Path(name))
            sandbox.run(f"mount -t tmpfs -o mode=755 scratch {name}")
            try:
                sandbox.run(
                    f"ip link set lo up; mkdir bin; ln -s '{BINARY}' bin/spanlease; ln -s '{CHECKOUT}/deploy' ."
                )
                yield sandbox
            except Failed as failure:
                print_logs(sandbox.dir)
                sys.exit(str(failure))
            finally:
                for server in sandbox.servers:
                    server.kill()
                sandbox.run(f"umount --lazy {name}")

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
