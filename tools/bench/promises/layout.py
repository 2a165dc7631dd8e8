"""One broker with its database, and two sites on loopback."""

import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from tools.rig import ADMIN_CONTEXT, TENANT_CONTEXT, Json, Replicated, cpu_seconds


class TwoSites(Replicated):
    """Its one link has no controller, so the agents pace themselves."""

    def __init__(self, stack: ExitStack) -> None:
        super().__init__(stack)
        self.add_broker()
        self.set_link("100Gbit/s")
        self.as_admin("tenant create acme")
        self.operator, self.tenant = self.client(ADMIN_CONTEXT), self.client(TENANT_CONTEXT)

    def set_link(self, capacity: str) -> None:
        link = f"[[link]]\nname='ab'\nbetween=['a','b']\ncapacity='{capacity}'\ndelay='1ms'\n"
        self.apply_topology(f"[[site]]\nname='a'\n[[site]]\nname='b'\n{link}")

    def add_pair(self, name: str, parent: Path | None) -> tuple[Path, Path]:
        """The endpoints NAME-a and NAME-b, with an agent each and nothing declared. Returns their roots."""
        top = self.temporary_directory(parent)
        for site in "ab":
            (top / site).mkdir()
            self.invite(f"{name}-{site}", site)
            own = self.address(1 + len(self.agents))
            self.start_agent(f"{name}-{site}", f"--root {top / site} --bind {own} --advertise {own}")
            self.wait_for_agents()
        return top / "a", top / "b"

    def busy_seconds(self) -> tuple[float, float]:
        """The processor time of the broker, and of the database with all the processes that it has had."""
        server = self.database.child.pid
        listing = Path(f"/proc/{server}/task/{server}/children")
        while True:
            children = listing.read_text().split()
            ended = sum(map(int, Path(f"/proc/{server}/stat").read_text().rsplit(")", 1)[1].split()[13:15])) / 100
            # One that ends meanwhile would count twice, or not at all.
            with suppress(FileNotFoundError, ProcessLookupError):
                running = sum(map(cpu_seconds, [server, *map(int, children)]))
                if listing.read_text().split() == children:
                    return cpu_seconds(self.brokers[0].child.pid), ended + running

    def cores_used(self, seconds: float) -> tuple[float, float]:
        before = self.busy_seconds()
        time.sleep(seconds)
        broker, database = ((now - then) / seconds for now, then in zip(self.busy_seconds(), before, strict=True))
        return broker, database

    def states(self) -> Counter[str]:
        rows = self.sql("SELECT state, count(*) FROM tasks GROUP BY 1").splitlines()
        return Counter({state: int(count) for state, count in (row.split("|") for row in rows)})

    def ended(self, task: str) -> Json | None:
        transfer: Json = self.tenant.get(f"/transfers/{task}")
        return transfer if transfer["finished_at"] else None


def places(pair: str, source: str, destination: str) -> Json:
    return {
        "source": {"endpoint": f"{pair}-a", "path": source},
        "destination": {"endpoint": f"{pair}-b", "path": destination},
    }
