"""Two brokers behind HAProxy on one PostgreSQL, on a loopback network of their own, with any process open to a kill."""

import http.client
import json
import os
import random
import shutil
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from .rig import BINARY, wait_for

PORT, METRICS_PORT = 7443, 9100
FRONT, BROKERS = 200, (202, 203)
NOBODY = 65_534
BALANCER = """defaults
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


class Process:
    """A program that can be killed and started again. Its output goes to NAME.log."""

    def __init__(
        self, stack: ExitStack, log: Path, words: list[str], env: Mapping[str, str] = {}, user: int | None = None
    ) -> None:
        inherited = {key: value for key, value in os.environ.items() if key != "DATABASE_URL"}
        self.log, self.words, self.env, self.user = log, words, inherited | dict(env), user
        self.last_signal = signal.SIGTERM
        self.start()
        stack.callback(lambda: self.end(self.last_signal))

    def start(self) -> None:
        with self.log.open("a") as log:
            self.child = subprocess.Popen(
                self.words, cwd=self.log.parent, env=self.env, user=self.user, stdout=log, stderr=log
            )

    def end(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.child.send_signal(signal.SIGCONT)
        self.child.send_signal(how)
        self.child.wait()


class Refused(Exception):
    """The broker has answered with a problem that trying again will not cure."""

    def __init__(self, route: str, problem: dict[str, Any]) -> None:
        super().__init__(f"{route}: {problem}")
        self.code: str = problem["code"]
        self.field: str | None = problem.get("field")


class Client:
    """Calls the API as a careful program would: again and again under one idempotency key, until it is answered."""

    def __init__(self, address: str, token: str) -> None:
        self.address, self.headers = address, {"authorization": f"Bearer {token}"}

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.address, PORT, timeout=20)

    def call(self, method: str, route: str, body: object = None) -> Any:
        headers, deadline = self.headers | {"idempotency-key": str(uuid.uuid4())}, time.monotonic() + 120
        while True:
            try:
                with closing(self.connect()) as connection:
                    connection.request(method, f"/v1{route}", None if body is None else json.dumps(body), headers)
                    response = connection.getresponse()
                    answer = json.loads(response.read() or "null")
                if response.status < 300:
                    return answer
                if response.status not in (429, 503) and answer["code"] != "endpoint_offline":
                    raise Refused(route, answer)
            except (OSError, http.client.HTTPException) as error:
                answer = error
            if time.monotonic() > deadline:
                raise TimeoutError(f"{route} is not answered: {answer}")
            time.sleep(0.2)

    def get(self, route: str) -> Any:
        return self.call("GET", route)

    def items(self, route: str) -> Iterator[dict[str, Any]]:
        page = self.get(route)
        yield from page["items"]
        while page["next_cursor"]:
            page = self.get(f"{route}?cursor={page['next_cursor']}")
            yield from page["items"]


class Replicated:
    """It begins with the database and the balancer. Each `add_broker` starts one of the two."""

    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self.stack, self.dir = stack, directory
        self.network = f"127.{random.randrange(16, 250)}.{random.randrange(256)}"
        self.database = self._start_database()
        (self.dir / "haproxy.cfg").write_text(BALANCER.format(*map(self.address, [FRONT, *BROKERS])))
        self.start("haproxy", "haproxy -db -n 2000 -f haproxy.cfg")
        self.brokers: list[Process] = []

    def address(self, host: int) -> str:
        return f"{self.network}.{host}"

    def start(self, name: str, line: str, env: Mapping[str, str] = {}) -> Process:
        words = [BINARY if word == "spanlease" else word for word in line.split()]
        return Process(self.stack, self.dir / f"{name}.log", words, env)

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
        database = Process(self.stack, self.dir / "postgres.log", serve, user=user)
        database.last_signal = signal.SIGINT
        wait_for("the database", lambda: self.sql("SELECT 1"))
        return database

    def sql(self, statement: str) -> str:
        """The rows as text, or nothing if the database does not answer."""
        psql = [str(self.programs / "psql"), "-XAt", "-h", str(self.dir / "postgres"), "postgres", "spanlease"]
        return subprocess.run([*psql, "-c", statement], capture_output=True, text=True, check=False).stdout.strip()

    def add_broker(self, env: Mapping[str, str] = {}) -> None:
        number = len(self.brokers)
        own = self.address(BROKERS[number])
        line = f"spanlease server --dir broker{number} --database-url-file database.url --listen {own}:{PORT}"
        line += f" --url http://{self.address(FRONT)}:{PORT} --metrics-listen {own}:{METRICS_PORT}"
        if number:
            line += " --secrets-key-file broker0/secrets.key"
        self.brokers.append(self.start(f"broker{number}", line, env))
        wait_for("the broker", (self.dir / f"broker{number}/admin.context").exists)
        self.client("broker0/admin.context").get("/tenants")

    def client(self, context: str) -> Client:
        return Client(self.address(FRONT), json.loads((self.dir / context).read_text())["token"])

    def admin(self, line: str) -> None:
        command = [BINARY, "--context", "broker0/admin.context", *line.split()]
        done = subprocess.run(command, cwd=self.dir, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"`{line}` failed: {done.stderr}")

    def metric(self, broker: int, series: str) -> float | None:
        connection = http.client.HTTPConnection(self.address(BROKERS[broker]), METRICS_PORT, timeout=5)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/metrics")
            for line in connection.getresponse().read().decode().splitlines():
                if line.startswith(f"spanlease_{series} "):
                    return float(line.rpartition(" ")[2])
        return None
