"""The binary under test, child processes, and what they consume."""

import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

BINARY = str(Path(os.environ.get("SPANLEASE", "target/release/spanlease")).resolve())
TOOLS = Path("target/tools").resolve()


class Process:
    """A program that can be killed and started again. It runs in the directory of its log."""

    def __init__(
        self, log: Path, words: list[str], env: Mapping[str, str] = {}, *, user: int | None = None, pipe: bool = False
    ) -> None:
        # A broker under test must never open the developer's own database.
        inherited = {key: value for key, value in os.environ.items() if key != "DATABASE_URL"}
        self.log, self.words, self.env, self.user, self.pipe = log, words, inherited | dict(env), user, pipe
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            stdout = subprocess.PIPE if self.pipe else log
            self.child = subprocess.Popen(
                self.words, cwd=self.log.parent, env=self.env, user=self.user, stdout=stdout, stderr=log, text=True
            )

    def end(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.child.send_signal(signal.SIGCONT)
        self.child.send_signal(how)
        self.child.wait()


def print_logs(directory: Path) -> None:
    for log in sorted(directory.glob("*.log"))[:10]:
        print(f"-- {log.name}", *log.read_text(errors="replace").splitlines()[-15:], sep="\n", flush=True)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def peak_memory_mib(pid: int) -> float:
    return memory_mib(pid, "VmHWM")
