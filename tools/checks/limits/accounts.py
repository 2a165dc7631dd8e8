"""The limits on tenants, their people and their webhooks."""

from concurrent.futures import ThreadPoolExecutor

from tools.rig import Answer, expect, wait_for

from ..loopback import new_pin
from .probe import HUGE, Probe, covers
from .tasks import DAY, INT64, nets

PASSWORD = "only for this check"


@covers("A name", "A tenant's weight", "Tariffs", "An endpoint's files per second", "Signing keys", "An OIDC issuer")
def tenants(probe: Probe) -> None:
    def ask(request: str, **fields: object) -> Answer:
        return probe.rig.ask(request, fields, probe.rig.operator)

    probe.edge("63 characters", lambda n: ask("POST /tenants", name="a" * n), 63, HUGE)
    probe.edge("1 and 1000", lambda n: ask("PUT /tenants/acme/terms", weight=n), 1000, 0)
    probe.edge("256 prefixes", lambda n: ask("PUT /tenants/acme/terms", prefixes=nets(1, n)), 256, 65_536)
    probe.edge("1000000000", lambda n: ask("PUT /tariffs/t", currency="EUR", per_tb=str(n)), 10**9, -1, 10**28)
    probe.count("256 tariffs", lambda n: ask(f"PUT /tariffs/t{n}", currency="EUR"), 255)
    new_endpoint = {"endpoint": "fast", "site": "hq", "tenant": "acme"}
    probe.edge("10000000", lambda n: ask("POST /invites", **new_endpoint, max_files_per_s=n), 10**7, 0)
    provider = {"issuer": probe.rig.mock_url, "client_id": "spanlease"}
    for field in ["client_id", "client_secret"]:
        probe.edge("2048 bytes", lambda n: ask("PUT /oidc", **provider | {field: "a" * n}), 2048, HUGE)
    probe.refuses(
        "2048 bytes", lambda: ask("PUT /oidc", **provider | {"issuer": f"{probe.rig.mock_url}/".ljust(2049, "a")})
    )
    probe.count("16 keys", lambda _: ask("POST /signing-keys"), 15)


@covers("A user's name", "Users of an account")
def users(probe: Probe) -> None:
    rig = probe.rig

    def add(name: str, password: str | None = None) -> Answer:
        return rig.ask("POST /users", {"name": name, "role": "viewer", "password": password})

    probe.edge("254 ASCII", lambda n: add("a" * n), 254, HUGE)
    probe.edge("256 characters", lambda n: add("ada", "p" * n), 256, 11, HUGE)
    probe.count("10000 users", lambda n: add(f"user{n}"), 9998)


@covers("Failed sign-ins", "Users of an account")
def sign_ins(probe: Probe) -> None:
    rig = probe.rig
    rig.do("POST /users", {"name": "ada", "role": "viewer", "password": PASSWORD})

    def sign_in(name: str, password: str) -> Answer:
        return rig.ask("POST /session", {"tenant": "acme", "name": name, "password": password})

    cookies = [sign_in("ada", PASSWORD).cookie for _ in range(21)]
    statuses = [rig.ask("GET /session", cookie=cookie).status for cookie in cookies]
    expect(statuses == [401] + [200] * 20, f"only the oldest of 21 sessions should have ended: {statuses}")
    expect(all(sign_in("ada", "wrong").status == 401 for _ in range(10)), "a name should have 10 tries")
    probe.refuses("too many sign-ins", lambda: sign_in("ada", PASSWORD))
    # All at once, and each as large as can be: hashing is what takes memory.
    with ThreadPoolExecutor(16) as pool:
        tried = list(pool.map(lambda n: sign_in(f"user{n}", "p" * HUGE).status, range(89)))
    expect(tried == [401] * 89, f"an address should have 100 tries: {tried}")
    probe.refuses("too many sign-ins", lambda: sign_in("another", "wrong"))


@covers("API tokens and links", "Agents of an endpoint")
def tokens(probe: Probe) -> None:
    rig = probe.rig

    def enrol(_: int) -> Answer:
        return rig.ask("POST /agents", {"key": new_pin()}, rig.do("POST /invites", {"endpoint": "hq"})["token"])

    probe.count("64 agents", enrol, 63)
    probe.edge("732 days", lambda n: rig.ask("POST /tokens", {"name": "t", "expires_in_s": n}), 732 * DAY, 0, INT64)
    probe.count("1000 tokens", lambda _: rig.ask("POST /tokens", {"name": "t"}), 998)
    probe.refuses("1000 tokens", lambda: rig.ask("POST /sign-in-links"))


@covers("Inboxes of a host", "The target and the detail of an audit entry")
def sharing(probe: Probe) -> None:
    rig = probe.rig
    rig.do("POST /tenants", {"name": "guest"}, rig.operator)
    inbox = {"endpoint": "hq", "guest": "guest"}
    probe.count("1000 inboxes", lambda n: rig.ask("POST /inboxes", inbox | {"path": f"/{n}"}), 1000)
    for field, name in [("sites", "hq"), ("tenants", "guest")]:
        probe.edge(f"1000 {field}", lambda n: rig.ask("PUT /destinations", {field: [name] * n}), 1000, HUGE // 8)
    probe.refuses("not of the right form", lambda: rig.ask(f"DELETE /inboxes/{'a' * 60_000}"))
    long_path, long_body = rig.do("GET /audit?limit=2")["items"]
    expect(len(long_path["target"]) == len(long_body["detail"]) == 1000, "both should be cut to 1,000 characters")


@covers("Webhooks of a tenant", "A webhook's tests and retries")
def webhooks(probe: Probe) -> None:
    rig = probe.rig
    probe.edge("2048 bytes", lambda n: rig.ask("POST /webhooks", {"url": f"{rig.mock_url}/".ljust(n, "a")}), 2048, HUGE)
    broken = {"url": f"{rig.mock_url}/failing"}
    probe.edge("64 kinds", lambda n: rig.ask("POST /webhooks", broken | {"events": ["late"] * n}), 64, HUGE // 8)
    probe.count("16 webhooks", lambda _: rig.ask("POST /webhooks", broken), 14)
    working, failing = (f"/webhooks/{it['id']}" for it in rig.do("GET /webhooks")["items"][:2])
    retry = f"POST {working}/deliveries/{rig.do(f'POST {working}/test')['id']}/retry"

    def once_more(_: int) -> Answer:
        wait_for("an attempt", lambda: rig.do(f"GET {working}/deliveries")["items"][0]["state"] != "pending")
        return rig.ask(retry)

    probe.count("30 times", once_more, 29)
    probe.count("1000 deliveries", lambda _: rig.ask(f"POST {failing}/test"), 1000)


@covers("An ended task", "A month's usage", "An audit entry")
def retention(probe: Probe) -> None:
    for what, too_short, least in [("tasks", "23h", "1d"), ("usage", "89d", "90d"), ("audit", "29d", "30d")]:
        probe.command(least, f"server --dir spare --keep-{what} {too_short}")
