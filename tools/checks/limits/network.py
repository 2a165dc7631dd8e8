"""The limits on the topology and on controllers."""

import uuid

from tools.rig import Answer, from_now, wait_for

from ..loopback import ENDPOINTS, LINK, TOPOLOGY
from .probe import HUGE, Probe, covers
from .tasks import INT64


@covers("Sites, links", "A link's one-way delay", "The BFD interval")
def topology(probe: Probe) -> None:
    def apply(**parts: object) -> Answer:
        return probe.rig.ask("PUT /topology?dry_run=true", TOPOLOGY | parts, probe.rig.operator)

    sites = [{"name": name} for name in [*ENDPOINTS, *map(str, range(100_000))]]
    probe.edge("1000 sites", lambda n: apply(sites=sites[:n]), 1000, len(sites))
    probe.edge("4000 links", lambda n: apply(links=[LINK | {"name": str(it)} for it in range(n)]), 4000, 20_000)
    probe.edge("at most 2s", lambda n: apply(links=[LINK | {"delay_us": n}]), 2_000_000, INT64)
    probe.edge("32 risk groups", lambda n: apply(links=[LINK | {"risk_groups": ["a"] * n}]), 32, HUGE // 4)
    for interval in ["2999us", "10001ms"]:
        probe.command("3ms and 10s", f"agent run --dir spare --bfd-interval {interval}")


@covers("Readings of other traffic")
def traffic(probe: Probe) -> None:
    rig = probe.rig

    def report(count: int = 1, **fields: object) -> Answer:
        reading = {"link": "north", "at": from_now(-60), "rate_bps": 1} | fields
        return rig.ask("POST /traffic", {"readings": [reading] * count}, rig.operator)

    rig.do("PUT /topology", TOPOLOGY | {"links": [LINK | {"shared": True}]}, rig.operator)
    probe.edge("at most 5000", report, 5000, 20_000)
    probe.edge("of link north", lambda n: report(rate_bps=n), 10**9, INT64)
    probe.edge("in the future", lambda minutes: report(at=from_now(minutes * 60 - 30)), 5, 10**6)
    probe.command("67108864 bytes", "link traffic /dev/zero")


@covers("A carrier's lead time", "Fabric connections")
def carriers(probe: Probe) -> None:
    rig = probe.rig

    def register(
        lead_ms: int = 1, tiers: int = 1, price: int = 1, period_ms: int = 0, links: int = 1, secret: int = 1
    ) -> Answer:
        carrier = {
            "tiers": [{"rate_bps": (n + 1) * 10**6, "price_per_hour": str(price)} for n in range(tiers)],
            "min_period_ms": period_ms,
            "connections": {str(n): str(uuid.UUID(int=n)) for n in range(links)},
        }
        settings = {
            "driver": "fabric",
            "url": "http://127.0.0.1:9",
            "credentials": "id:" + "s" * secret,
            "lead_time_ms": lead_ms,
        }
        return rig.ask("PUT /controllers/fabric", settings | {"carrier": carrier}, rig.operator)

    probe.edge("21600000 ms", lambda n: register(lead_ms=n), 21_600_000, INT64)
    probe.edge("31 days", lambda n: register(period_ms=n), 31 * 86_400_000, INT64)
    probe.edge("32 tiers", lambda n: register(tiers=n), 32, 20_000)
    probe.edge("1000000000", lambda n: register(price=n), 10**9, INT64)
    probe.edge("1000 connections", lambda n: register(links=n), 1000, 20_000)
    probe.edge("1024 bytes", lambda n: register(secret=n), 1024, HUGE)


@covers("Controllers", "A controller's lead time", "RESTCONF credentials")
def controllers(probe: Probe) -> None:
    rig = probe.rig

    def register(name: str = "webhook", **settings: object) -> Answer:
        return rig.ask(f"PUT /controllers/{name}", {"url": rig.mock_url} | settings, rig.operator)

    def restconf(credentials: int = 9, attachments: int = 2, node: int = 1, port: int = 1) -> Answer:
        ids = {"node": "n" * node, "port": "p" * port}
        ends = [ids | {"link": str(n // 2), "site": ENDPOINTS[n % 2]} for n in range(attachments)]
        return register("restconf", driver="restconf", credentials="u:".ljust(credentials, "p"), attachments=ends)

    probe.edge("120000 ms", lambda n: register(lead_time_ms=n), 120_000, INT64)
    probe.edge("120000 ms", lambda n: register(min_interval_ms=n), 120_000, INT64)
    probe.edge("2048 characters", lambda n: register(url=f"{rig.mock_url}/".ljust(n, "a")), 2048, HUGE)
    probe.edge("8192 bytes", lambda n: restconf(credentials=n), 8192, HUGE)
    probe.edge("2000 attachments", lambda n: restconf(attachments=n), 2000, 30_000)
    probe.edge("255 bytes", lambda n: restconf(node=n), 255, HUGE // 2)
    probe.edge("255 bytes", lambda n: restconf(port=n), 255, HUGE // 2)
    register("endless", url=f"{rig.mock_url}/endless")
    wait_for(
        "the end of an endless answer", lambda: "16777216 bytes" in rig.ask("GET /controllers", None, rig.operator).text
    )
    probe.count("256 controllers", lambda n: register(str(n)), 253)
