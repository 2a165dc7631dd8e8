"""The shell that one page's commands run in.

It has namespaces of its own, so it reaches only its own loopback, and its processes and files go when it does.
"""

import os
import pty
import re
import select
import shlex
import subprocess
import sys
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HOME = "/dev/shm/manual"
PATIENCE_S = 120
END_OF_OUTPUT = re.compile(rb"\x1e(\d+)\x1e")
CHECKOUT = Path(__file__).resolve().parents[3]
START_DEMO = """
mkdir /dev/shm/tmp && TMPDIR=/dev/shm/tmp
TMPDIR=$TMPDIR spanlease demo --size 20MB --keep > $TMPDIR/log 2>&1 &
until grep -qs 'export SPANLEASE_CONTEXT' $TMPDIR/log || ! kill -0 $! 2> /dev/null; do sleep 0.05; done
ln -s $TMPDIR/spanlease-demo-* demo
export SPANLEASE_CONTEXT=$HOME/demo/acme.context
cat $TMPDIR/log
test -e $SPANLEASE_CONTEXT
"""


class Stuck(Exception):
    """The shell has ended, or a command has not."""


class Shell:
    def __init__(self, process: "subprocess.Popen[bytes]", terminal: int) -> None:
        self.process, self.terminal = process, terminal
        self.unread = b""
        self.status = 0

    def run(self, command: str) -> tuple[int, str]:
        """Returns the exit status, and what a terminal would show. `$?` is that of the command before."""
        assert self.process.stdin
        line = f"(exit {self.status}); eval {shlex.quote(command)} < /dev/null; printf '\\036%d\\036' $?\n"
        self.process.stdin.write(line.encode())
        self.process.stdin.flush()
        deadline = time.monotonic() + PATIENCE_S
        while not (end := END_OF_OUTPUT.search(self.unread)):
            if select.select([self.terminal], [], [], 1)[0]:
                self.unread += os.read(self.terminal, 1 << 16)
            elif self.process.poll() is not None:
                raise Stuck(f"the shell has ended:\n{self.unread.decode(errors='replace')}")
            if time.monotonic() > deadline:
                raise Stuck(f"it has not ended after {PATIENCE_S} s:\n{self.unread.decode(errors='replace')}")
        self.status = int(end[1])
        output, self.unread = self.unread[: end.start()], self.unread[end.end() :]
        return self.status, output.decode(errors="replace")

    def require(self, command: str) -> None:
        status, output = self.run(command)
        if status != 0:
            raise Stuck(f"`{command}` exited with {status}:\n{output}")


@contextmanager
def isolated_shell(binary: Path, with_demo: bool) -> Iterator[Shell]:
    # This Python has the packages that the examples import, and Debian keeps PostgreSQL's programs off PATH.
    programs = [Path(sys.executable).parent, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    path = ":".join(["/dev/shm/bin", *map(str, programs), os.environ["PATH"], "/usr/sbin", "/sbin"])
    environment = {"PATH": path, "HOME": HOME, "TZ": "UTC", "LC_ALL": "C.UTF-8", "TERM": "dumb", "PAGER": "cat"}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    unshare = ["unshare", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare += ["--map-current-user", "--keep-caps"]
    # Some commands print differently into a pipe, and the pages show what a reader sees.
    terminal, output = pty.openpty()
    tty.setraw(output)
    process = subprocess.Popen([*unshare, "bash"], stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment)
    try:
        shell = Shell(process, terminal)
        shell.require("ip link set lo up && mount -t tmpfs tmpfs /dev/shm && mkdir /dev/shm/bin $HOME && cd")
        shell.require(f"ln -s {shlex.quote(str(binary))} /dev/shm/bin/spanlease")
        shell.require(f"cp -r {shlex.quote(str(CHECKOUT / 'examples'))} .")
        if with_demo:
            shell.require(START_DEMO)
        yield shell
    finally:
        process.kill()
        process.communicate()
        os.close(terminal)
        os.close(output)
