"""Two brokers behind HAProxy on one PostgreSQL, on a loopback network of their own, with any process open to a kill."""

import http.client
import os
import random
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from .api import PORT, Client
from .checks import wait_for
from .cluster import ADMIN_CONTEXT, LOCAL, Cluster
from .process import Process

METRICS_PORT = 9100
BALANCER_HOST, BROKER_HOSTS = 200, (202, 203)
NOBODY = 65_534
HAPROXY_CONFIG = """defaults
  mode tcp
  timeout connect 1s
  timeout client 1m
  timeout server 1m
  retries 2
  option redispatch 1
listen brokers
  bind {0}:7443
  option httpchk GET /readyz
  default-server check inter 500ms fall 3 rise 1 on-marked-down shutdown-sessions
  server first {1}:7443
  server second {2}:7443
"""


class Replicated(Cluster):
    """It begins with the database and the balancer. Each `add_broker` starts one of the two."""

    def __init__(self, stack: ExitStack, directory: Path | None = None) -> None:
        super().__init__(stack, directory)
        self.network = f"127.{random.randrange(16, 250)}.{random.randrange(256)}"
        self.database = self._start_database()
        (self.dir / "haproxy.cfg").write_text(HAPROXY_CONFIG.format(*map(self.address, [BALANCER_HOST, *BROKER_HOSTS])))
        self.serve("haproxy", LOCAL, "haproxy -db -n 2000 -f haproxy.cfg")

    def address(self, host: int) -> str:
        return f"{self.network}.{host}"

    def _start_database(self) -> Process:
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.programs, home = Path(initdb).resolve().parent, self.dir / "postgres"
        user = NOBODY if os.geteuid() == 0 else None
        home.mkdir(0o700)
        if user:
            self.dir.chmod(0o711)
            os.chown(home, user, user)
        create = [str(initdb), "-D", str(home), "-U", "spanlease", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        subprocess.run(create, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)
        (self.dir / "database.url").write_text(f"postgres://spanlease@localhost/postgres?host={home}")
        serve = [str(self.programs / "postgres"), "-D", str(home), "-k", str(home), "-c", "listen_addresses="]
        database = Process(self.dir / "postgres.log", serve, user=user)
        self.stack.callback(database.end, signal.SIGINT)
        wait_for("the database", lambda: self.sql("SELECT 1"))
        return database

    def sql(self, statement: str) -> str:
        """The rows as text, or nothing if the database does not answer."""
        psql = [str(self.programs / "psql"), "-XAt", "-h", str(self.dir / "postgres"), "postgres", "spanlease"]
        return subprocess.run([*psql, "-c", statement], capture_output=True, text=True, check=False).stdout.strip()

    def add_broker(self, env: Mapping[str, str] = {}) -> None:
        own = self.address(BROKER_HOSTS[len(self.brokers)])
        flags = f"--database-url-file database.url --listen {own}:{PORT} --metrics-listen {own}:{METRICS_PORT}"
        flags += f" --url http://{self.address(BALANCER_HOST)}:{PORT}"
        self.start_broker(flags + (" --secrets-key-file broker0/secrets.key" if self.brokers else ""), env)
        self.client(ADMIN_CONTEXT).get("/tenants")

    def client(self, context: str) -> Client:
        return Client(self.address(BALANCER_HOST), self.context(context)["token"])

    def leader(self) -> int:
        return 0 if self.metric(0, "leader") else 1

    def restart_broker(self, broker: int) -> None:
        self.brokers[broker].start()
        wait_for("the broker", lambda: self.metric(broker, "database_up"))

    def metric(self, broker: int, series: str) -> float | None:
        connection = http.client.HTTPConnection(self.address(BROKER_HOSTS[broker]), METRICS_PORT, timeout=5)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/metrics")
            for line in connection.getresponse().read().decode().splitlines():
                if line.startswith(f"spanlease_{series} "):
                    return float(line.rpartition(" ")[2])
        return None
