"""The limits on what a tenant submits."""

from collections.abc import Callable, Sequence
from functools import partial

from tools.rig import Answer, expect, from_now

from ..loopback import COPY, LINK, PAIR, RESERVATION, TOPOLOGY
from .probe import HUGE, Probe, covers

DAY = 86_400
INT64 = 2**63 - 1


def transfer(probe: Probe, **fields: object) -> Answer:
    return probe.rig.ask("POST /transfers", COPY | {"dry_run": True, "start": from_now(DAY), "size_bytes": 1} | fields)


def quote(probe: Probe, **fields: object) -> Answer:
    return probe.rig.ask("POST /quotes", PAIR | {"size_bytes": 1} | fields)


def reserve(probe: Probe, **fields: object) -> Answer:
    return probe.rig.ask("POST /reservations", RESERVATION | {"start": from_now(DAY), "dry_run": True} | fields)


def nets(side: int, count: int) -> list[str]:
    return [f"10.{side}.{n >> 8}.{n & 255}/32" for n in range(count)]


@covers("A path in a request", "A rate", "A transfer's stated size", "A minimum age", "Pairs of agents")
def transfers(probe: Probe) -> None:
    probe.edge("4096 bytes", lambda n: transfer(probe, source={"endpoint": "hq", "path": "a" * n}), 4096, HUGE)
    probe.refuses("..", lambda: transfer(probe, source={"endpoint": "hq", "path": "/a/../b"}))
    probe.edge("1 Pbit/s", lambda n: quote(probe, max_rate_bps=n), 10**15, INT64)
    probe.edge("100 kbit/s", lambda n: quote(probe, max_rate_bps=-n), -100_000, 0)
    probe.edge("1 EB", lambda n: quote(probe, size_bytes=n), 10**18, 0, INT64)
    probe.edge("1000000000000", lambda n: quote(probe, file_count=n), 10**12, 0, INT64)
    probe.edge("100 years", lambda n: transfer(probe, options={"min_age_s": n}), 100 * 366 * DAY, INT64)
    probe.edge("8 pairs", lambda n: transfer(probe, options={"max_pairs": n}), 8, 0)


@covers("Destinations of a transfer", "Relays that a tenant allows")
def destinations(probe: Probe) -> None:
    rig, names = probe.rig, [f"end{n}" for n in range(HUGE // 50)]
    for name in names[:33]:
        rig.do("POST /invites", {"endpoint": name, "site": "aidc", "tenant": "acme"}, rig.operator)

    def schedule(probe: Probe, **fields: object) -> Answer:
        terms = {"cron": "30 2 * * *", "time_zone": "UTC", "unchecked": True, "dry_run": True}
        return probe.rig.ask("POST /schedules", COPY | terms | fields)

    places = [{"endpoint": name, "path": "/copy"} for name in names]
    requests: list[tuple[Callable[..., Answer], Sequence[object]]]
    requests = [(transfer, places), (schedule, places), (quote, names)]
    for ask, ends in requests:
        probe.edge("32 destinations", lambda n: ask(probe, destination=None, destinations=ends[:n]), 32, len(ends))
        probe.edge("8 relays", lambda n: ask(probe, via=names[:n]), 8, len(names))
    probe.edge("16 relays", lambda n: rig.ask("PUT /destinations", {"relays": names[:n]}), 16, len(names))


@covers("A start", "A deadline", "Steps of a calendar")
def times(probe: Probe) -> None:
    rig = probe.rig

    def drain(**window: str) -> Answer:
        return rig.ask("PUT /links/north/drain?dry_run=true", window, rig.operator)

    starting: list[Callable[..., Answer]] = [partial(quote, probe), drain]
    for ask in starting:
        probe.edge("366 days", lambda days: ask(start=from_now(days * DAY)), 366, 2_000_000)
        probe.refuses("in the past", lambda: ask(start=from_now(-6)))
    probe.edge("366 days", lambda n: quote(probe, within_s=n), 366 * DAY, INT64)
    probe.edge("366 days", lambda n: reserve(probe, duration_s=n), 366 * DAY, INT64)
    probe.edge("366 days", lambda days: drain(end=from_now(days * DAY)), 366, 2_000_000)
    probe.refuses("at least 1 s", lambda: reserve(probe, duration_s=None, start=from_now(DAY), end=from_now(DAY + 0.5)))
    for chart in ["/links/north/calendar?", "/availability?source=hq&destination=aidc&"]:
        probe.edge("400 steps", lambda n: rig.ask(f"GET {chart}steps={n}", None, rig.operator), 400, 2**32 - 1)
        probe.refuses("366 days", lambda: rig.ask(f"GET {chart}end=9999-01-01T00:00:00Z", None, rig.operator))


@covers("Filters of a transfer", "A file list")
def selections(probe: Probe) -> None:
    def filtered(patterns: list[str]) -> Answer:
        return transfer(probe, options={"filters": [{"exclude": it} for it in patterns]})

    probe.edge("256 patterns", lambda n: filtered(["a"] * n), 256, HUGE // 16)
    probe.edge("8192 bytes", lambda n: filtered(["a" * n]), 8192, HUGE)
    probe.refuses("pattern", lambda: filtered(["{" * 4000 + "a" + "}" * 4000]))
    probe.edge("4096 bytes", lambda n: transfer(probe, files=["a" * n]), 4096, HUGE)
    probe.refuses("2097152 bytes", lambda: transfer(probe, files=["a"] * (1 << 19)))
    copy = "copy hq:/samples aidc:/copy"
    for size in [1_000_002, 63_000_000]:
        probe.command("2 MB", f"{copy} --files-from " + probe.rig.write("list", "a\n" * (size // 2)))
    probe.command("64000000 bytes", f"{copy} --files-from /dev/zero")
    probe.command("256 patterns", f"{copy} --exclude-from " + probe.rig.write("list", "a\n" * (HUGE // 2)))
    probe.command("4096 bytes", f"{copy} --files-from {probe.rig.write('list', 'a' * 63_000_000)}")


@covers("Paths that the ranges", "Labels of a task", "Versions that `--keep` keeps", "An invite's life")
def daily_work(probe: Probe) -> None:
    def options(**fields: object) -> Answer:
        return transfer(probe, options=fields)

    probe.edge("10000000 paths", lambda n: transfer(probe, files=[f"{{1..{n}}}"]), 10**7, 10**17)
    probe.edge("16 labels", lambda n: transfer(probe, labels={f"l{it}": "" for it in range(n)}), 16, HUGE // 20)
    probe.edge("63 letters", lambda n: transfer(probe, labels={"a" * n: ""}), 63, HUGE)
    probe.edge("256 bytes", lambda n: transfer(probe, labels={"a": "a" * n}), 256, HUGE)
    probe.edge("10,000 versions", lambda n: options(atomic=True, keep=n), 10_000, 0)
    probe.edge("16 markers", lambda n: options(markers=["a"] * n), 16, HUGE // 8)
    probe.edge("200 characters", lambda n: options(chmod="a+r".ljust(n)), 200, HUGE)
    probe.edge("30 days", lambda n: probe.rig.ask("POST /invites", {"endpoint": "hq", "expires_in_s": n}), 30 * DAY, 0)


@covers("A cron pattern", "Runs that a month's price")
def schedules(probe: Probe) -> None:
    def schedule(cron: str) -> Answer:
        return probe.rig.ask("POST /schedules", COPY | {"cron": cron, "time_zone": "UTC", "unchecked": True})

    probe.edge("256 ASCII", lambda n: schedule("30 2 29 2 *".ljust(n)), 256, HUGE)
    probe.edge("5 s between", lambda n: schedule(f"*/{-n} 30 2 29 2 *"), -5)
    probe.refuses("50000", lambda: quote(probe, cron="*/5 * * * * *"))


@covers("Endpoints of a reservation", "Forwards, shares and routes", "Prefixes of a route")
def reservations(probe: Probe) -> None:
    rig, names = probe.rig, [f"end{n}" for n in range(HUGE // 14)]
    for n, name in enumerate(names[:16]):
        rig.do("POST /invites", {"endpoint": name, "site": ["hq", "aidc"][n % 2], "tenant": "acme"}, rig.operator)
    rig.do("PUT /tenants/acme/terms", {"prefixes": ["10.0.0.0/8"]}, rig.operator)
    probe.edge("16 endpoints", lambda n: reserve(probe, endpoints=names[:n], shape="ring"), 16, len(names))
    probe.edge("16 prefixes", lambda n: reserve(probe, prefixes={"hq": nets(1, n), "aidc": nets(2, 1)}), 16, 65_536)

    later = rig.do("POST /reservations", RESERVATION | {"endpoints": names[:2], "start": from_now(DAY)})
    own = f"/reservations/{later['id']}"

    def forward(n: int) -> Answer:
        listen, to = ({"endpoint": name, "address": f"127.0.0.1:{8000 + n}"} for name in names[:2])
        return rig.ask(f"POST {own}/forwards", {"listen": listen, "to": to})

    def route(n: int) -> Answer:
        return rig.ask(f"POST {own}/routes", {"nets": {names[0]: nets(1, n), names[1]: nets(2, 1)}})

    probe.edge("16 prefixes", route, 16, 65_536)
    for _ in range(3):
        for service in rig.do(f"GET {own}")["services"]:
            rig.do(f"POST {own}/services/{service['id']}/close")
        probe.count("64 open", forward, 64)
    expect(len(rig.do(f"GET {own}")["services"]) == 128, "128 services should be listed")
    probe.command("64 --allow-net", "agent run --dir spare " + " ".join(f"--allow-net {it}" for it in nets(1, 65)))


@covers("Unfinished tasks of a tenant", "Tasks of an agent at one time")
def backlog(probe: Probe) -> None:
    rig = probe.rig
    expect(rig.do("GET /tenants/acme")["terms"]["max_tasks"] == 25_000, "the default should be 25,000")
    probe.edge("100000", lambda n: rig.ask("PUT /tenants/acme/terms", {"max_tasks": n}, rig.operator), 100_000)
    rig.do("PUT /tenants/acme/terms", {"max_tasks": 3}, rig.operator)
    probe.count("3 unfinished", lambda _: transfer(probe, dry_run=False), 3)
    rig.do("PUT /tenants/acme/terms", {}, rig.operator)
    rig.do("PUT /controllers/mock", {"url": rig.mock_url}, rig.operator)
    rig.add_agent("narrow", "aidc", "--ports 5000-5001")
    rig.add_agent("small", "aidc", "--memory 256MB --ports 6000-6999")
    for endpoint, room, words in [("narrow", 2, "2 ports"), ("small", 256, "256 tasks at once")]:
        rig.do(
            "PUT /topology", TOPOLOGY | {"links": [LINK | {"controller": "mock" if room == 2 else None}]}, rig.operator
        )
        later = COPY | {"start": from_now(DAY * room), "within_s": 3600, "size_bytes": 1}
        for number in range(room + 1):
            with probe.timed():
                made = rig.do("POST /transfers", later | {"destination": {"endpoint": endpoint, "path": f"/{number}"}})
            expect((words in str(made["refusal"])) == (number == room), f"number {number + 1} of {room} got {made}")


@covers("Directories below", "Failed and skipped files", "A page of `ls`", "A page of a list")
def trees(probe: Probe) -> None:
    rig = probe.rig
    for path in ["d/" * 99 + "fits", *(f"{'d/' * 100}{n}/lost" for n in range(101))]:
        rig.write(f"hq/samples/{path}", "")
    own = f"/transfers/{rig.do('POST /transfers', COPY)['id']}"
    done = rig.reaches(own, "partial", "succeeded", "failed")
    expect(done["state"] == "partial" and (rig.dir / f"aidc/copy/{'d/' * 99}fits").exists(), "the rest should arrive")
    expect(done["files"]["failed"] == 101 and len(done["problems"]) == 100, f"100 of 101 should be listed: {done}")
    expect("100 deep" in str(done["problems"][0]), f"the limit should be named: {done['problems'][0]}")
    for page in ["/files?endpoint=hq&", f"{own}/report?"]:
        probe.edge("4000 files", lambda n: rig.ask(f"GET {page}limit={n}"), 4000, 0, 2**32 - 1)
    probe.edge("500 items", lambda n: rig.ask(f"GET /transfers?limit={n}"), 500, 0, 2**32 - 1)


@covers("Marker files of a transfer", "What one `rm` removes")
def crowds_of_files(probe: Probe) -> None:
    rig = probe.rig
    for number in range(100_001):
        rig.write(f"hq/many/{number // 1000}/{number}", "")
    markers = {"source": {"endpoint": "hq", "path": "/many"}, "options": {"markers": ["*"]}}
    done = rig.reaches(
        f"/transfers/{rig.do('POST /transfers', COPY | markers)['id']}", "partial", "succeeded", "failed"
    )
    expect("at most 100000 marker files" in str(done["problems"]), f"the limit should be named: {done}")
    probe.command("--max-delete is 1000", "rm hq:/many/0 --yes")
