"""How long lists take among a million ended tasks."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from tools.bench.table import Row
from tools.rig import expect, running, send, wait_for

from .layout import TwoSites, places

TASKS, READS = 1_000_000, 30
# A real record and its usage, again and again over 400 days. The ids are of version 7, as real ones are.
CLONES = """
CREATE TEMPORARY TABLE new AS SELECT at, (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7000' || lpad(to_hex(n), 16, '8'))::uuid AS id
FROM generate_series(1, {count}) n, LATERAL (SELECT now() - interval '399 days' * (1 - n / {count}.0) - interval '1 min' AS at) times;
INSERT INTO tasks SELECT new.id, tenant_id, kind, state, dry_run, live, format, 0, replace(record, '{task}', new.id::text), at, tags FROM new, tasks WHERE tasks.id = '{task}';
INSERT INTO meter_days SELECT id, at::date, currency, tenant_id, delivered_bytes, amount FROM new, meter_days WHERE task_id = '{task}';
INSERT INTO meter_spans SELECT id, 0, at, at + interval '1 s', id, tenant_id, sites, rate_bps, currency, per_gbps_hour
FROM new, (SELECT * FROM meter_spans WHERE task_id = '{task}' LIMIT 1) one;
SELECT count(*) FROM new
"""


def routes() -> list[str]:
    kinds = ["/transfers", "/transfers?state=failed", "/transfers?state=succeeded", "/transfers?unfinished=true"]
    filters = ["label=team", "label=none", "endpoint=pair-a", "link=ab&state=failed,partial", "at_risk=true"]
    return [*kinds, *(f"/transfers?{it}" for it in filters), "/reservations", "/schedules", "/endpoints"]


def median_ms(sites: TwoSites, who: str, route: str) -> float:
    client, times = getattr(sites, who), []
    with closing(client.connect()) as connection:
        for _ in range(READS):
            began = time.monotonic()
            answer = send(connection, "GET", route, None, client.headers)
            times.append((time.monotonic() - began) * 1000)
            expect(answer.status == 200, f"{route} answered {answer.text}")
    return statistics.median(times)


def slowest(sites: TwoSites) -> tuple[float, float]:
    """Of the lists of tasks, and of a page of last month's statement."""
    month = datetime.fromtimestamp(time.time() - 31 * 86_400, timezone.utc).strftime("%Y-%m")
    tasks = max(median_ms(sites, who, route) for who in ("tenant", "operator") for route in routes())
    return tasks, median_ms(sites, "tenant", f"/statements/{month}/lines")


def ended(_: Path) -> Iterator[Row]:
    times = []
    for count in (2000, TASKS):
        with running(TwoSites) as sites:
            (sites.add_pair("pair", None)[0] / "file").write_bytes(os.urandom(10**6))
            terms = {"within_s": 60, "labels": {"team": "vision"}}
            task = sites.tenant.call("POST", "/transfers", places("pair", "/file", "/in") | terms)["id"]
            wait_for("the copy", partial(sites.ended, task))
            wait_for("its end", lambda: sites.sql("SELECT count(*) FROM tasks WHERE live") == "0")
            made = sites.sql(CLONES.format(count=count, task=task))
            expect(made.endswith(str(count)) and sites.sql("VACUUM ANALYZE"), "the tasks were not made")
            times.append(slowest(sites))
    for index, case in enumerate(["The slowest list of tasks", "A page of a statement's lines"]):
        few, many = times[0][index], times[1][index]
        yield Row(
            f"{case}, among {TASKS:,} ended ones",
            f"{many:.1f} ms",
            f"among 2,000: {few:.1f} ms",
            "twice that",
            many <= 2 * few,
        )
