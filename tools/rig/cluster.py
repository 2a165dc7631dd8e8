"""Starts brokers, agents and other programs, here or in network namespaces, and removes all of it afterwards."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from .checks import expect, wait_for
from .process import BINARY, Process, print_logs

# The host that is this process's own namespace.
LOCAL = ""
ADMIN_CONTEXT, TENANT_CONTEXT = "broker0/admin.context", "acme.context"
TIMEOUT_S = 300


class Cluster:
    """Everything runs in `dir`, and ends when `stack` closes. In a command line, `spanlease` is the binary under test."""

    # Where the brokers and the CLI run.
    broker_host = LOCAL
    # What is put before the command of each broker and agent.
    wrapper = ""

    def __init__(self, stack: ExitStack, directory: Path | None = None) -> None:
        # Being terminated then removes the namespaces and their processes, as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.stack = stack
        self.dir = directory or self.temporary_directory()
        self.hosts: dict[str, str] = {}
        self.brokers: list[Process] = []
        self.agents: dict[str, Process] = {}
        self.on_failure(lambda: print_logs(self.dir))

    def on_failure(self, action: Callable[[], None]) -> None:
        self.stack.push(lambda _, error, __: action() if isinstance(error, Exception) else None)

    def temporary_directory(self, parent: Path | None = None) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="spanlease-rig-", dir=parent)))

    def write(self, name: str, content: str | bytes) -> str:
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def add_host(self, host: str) -> None:
        namespace = self.hosts[host] = f"spanlease-rig-{os.getpid()}-{host}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self.stack.callback(subprocess.run, ["ip", "netns", "del", namespace], check=True)
        self.run(host, "ip link set lo up")

    def _words(self, host: str, line: str, *more: str) -> list[str]:
        words = [BINARY if word == "spanlease" else word for word in line.split()]
        return [*(["ip", "netns", "exec", self.hosts[host]] if host else []), *words, *more]

    def run(self, host: str, line: str, *more: str) -> str:
        words = self._words(host, line, *more)
        done = subprocess.run(words, cwd=self.dir, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
        expect(done.returncode == 0, f"`{line}` failed with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def start(self, host: str, line: str, *more: str) -> "subprocess.Popen[str]":
        """For a program whose output the caller reads. Its errors go to jobs.log."""
        process = Process(self.dir / "jobs.log", self._words(host, line, *more), pipe=True)
        self.stack.callback(process.end, signal.SIGTERM)
        return process.child

    def serve(self, name: str, host: str, line: str, env: Mapping[str, str] = {}) -> Process:
        """For a server. Its output goes to NAME.log."""
        process = Process(self.dir / f"{name}.log", self._words(host, line), env)
        self.stack.callback(process.end, signal.SIGTERM)
        return process

    def listens(self, host: str, port: int) -> bool:
        return bool(self.run(host, f"ss -Hltn sport = :{port}"))

    def wait_for_port(self, host: str, port: int) -> None:
        wait_for(f"port {port}", lambda: self.listens(host, port))

    def start_broker(self, flags: str, env: Mapping[str, str] = {}) -> Process:
        name = f"broker{len(self.brokers)}"
        broker = self.serve(name, self.broker_host, f"{self.wrapper} spanlease server --dir {name} {flags}", env)
        self.brokers.append(broker)
        wait_for("the broker", (self.dir / name / "admin.context").exists, 120)
        return broker

    def context(self, file: str) -> Any:
        return json.loads((self.dir / file).read_text())

    def admin_token(self) -> str:
        return str(self.context(ADMIN_CONTEXT)["token"])

    def as_admin(self, line: str) -> str:
        return self.run(self.broker_host, f"spanlease --context {ADMIN_CONTEXT} {line}")

    def as_tenant(self, line: str) -> str:
        return self.run(self.broker_host, f"spanlease --context {TENANT_CONTEXT} {line}")

    def apply_topology(self, toml: str) -> None:
        self.as_admin(f"topology apply {self.write('wan.toml', toml)}")

    def invite(self, agent: str, site: str, *, endpoint: str = "", tenant: str = "acme", flags: str = "") -> None:
        self.as_admin(f"agent invite {endpoint or agent} --site {site} --tenant {tenant} --out {agent}.invite {flags}")

    def start_agent(self, agent: str, flags: str, host: str = LOCAL, env: Mapping[str, str] = {}) -> None:
        """It must have been invited."""
        line = f"{self.wrapper} spanlease agent run --dir {agent}.agent --invite {agent}.invite {flags}"
        self.agents[agent] = self.serve(agent, host, line, env)

    def servers(self) -> list[Process]:
        return [*self.brokers, *self.agents.values()]

    def agent_pids(self) -> list[int]:
        return [agent.child.pid for agent in self.agents.values()]

    def wait_for_agents(self) -> None:
        def online() -> int:
            return sum(agent["online"] for agent in json.loads(self.as_admin("agent list --json")))

        wait_for("the agents", lambda: online() == len(self.agents))


Arguments = ParamSpec("Arguments")
Layout = TypeVar("Layout", bound=Cluster)


@contextmanager
def running(
    layout: Callable[Concatenate[ExitStack, Arguments], Layout], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Iterator[Layout]:
    """For example: `with running(Wan, data, Link(1000, 50)) as wan`."""
    with ExitStack() as stack:
        yield layout(stack, *args, **kwargs)
