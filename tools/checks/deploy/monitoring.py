"""Tests the alert rules, and holds them, the dashboard and the docs to what a real broker and agent export."""

import json
import re
import shlex
from typing import Any

from tools.rig import expect

from .sandbox import CHECKOUT, Sandbox, retry

FILES = CHECKOUT / "deploy/monitoring"
VARIABLES = {"$broker": "spanlease-broker", "$agent": ".*", "$__rate_interval": "1m"}
METRIC = "spanlease_[a-z0-9_]+"
TOPOLOGY = """
site = [{ name = "hq" }, { name = "aidc" }]
link = [{ name = "north", between = ["hq", "aidc"], capacity = "10Mbit/s", delay = "1ms" }]
"""


def start_a_transfer(sandbox: Sandbox) -> None:
    """The broker and one agent run on the package's own config files. The controller is one that nobody has started."""
    sandbox.env["SPANLEASE_CONTEXT"] = "broker/admin.context"
    sandbox.start("broker", "spanlease server --config deploy/config/broker.toml --dir broker")
    retry("the broker", lambda: sandbox.run("spanlease topology apply /dev/stdin", TOPOLOGY))
    sandbox.run("""
        spanlease controller register carrier --url http://127.0.0.1:7500/ --secret-file carrier.secret
        spanlease tenant create acme
        for site in hq aidc; do spanlease agent invite $site --site $site --tenant acme; mkdir $site-root; done
        head -c 100M /dev/urandom >hq-root/samples
    """)
    for site, flags in [("hq", "--config deploy/config/agent.toml"), ("aidc", "--ports 5000-5009")]:
        sandbox.start(site, f"spanlease agent run {flags} --dir {site} --invite {site}.invite --root {site}-root")
    retry("the agents", lambda: sandbox.run("spanlease agent list").count("online") == 2)
    sandbox.run("spanlease --context acme.context copy hq:/ aidc:/none --exclude samples --within 1h --wait")
    sandbox.run("spanlease --context acme.context copy hq:/ aidc:/train --within 1h --max-rate 2Mbit/s")


def ask(sandbox: Sandbox, route: str, **parameters: str) -> Any:
    fields = " ".join(f"--data-urlencode {shlex.quote(f'{key}={value}')}" for key, value in parameters.items())
    return json.loads(sandbox.run(f"curl -sS --fail-with-body -G {fields} http://127.0.0.1:9090/api/v1/{route}"))[
        "data"
    ]


def wait_for_data(sandbox: Sandbox, query: str) -> None:
    retry(f"data for {query}", lambda: ask(sandbox, "query", query=query)["result"])


def dashboard_queries() -> tuple[list[str], list[str]]:
    """Those of the panels with their variables filled in, and those of the variables as plain PromQL."""
    dashboard = json.loads((FILES / "dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    lists = [it["query"] for it in dashboard["templating"]["list"] if it["type"] == "query"]
    return (
        [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query) for query in panels],
        [re.sub(r"label_values\((\w+), (\w+)\)", r"count by (\2) (\1)", query) for query in lists],
    )


def check_names(series: list[dict[str, str]], query: str) -> None:
    """An alert with a wrong name or label would be silent for ever."""
    labels: set[str] = set()
    for name in re.findall(rf"{METRIC}|\bup\b", query):
        own = [it for it in series if it["__name__"] == name]
        expect(own, f"nothing exports {name}, in {query}")
        labels.update(*own)
    used = set(re.findall(r'(\w+)(?:=|!=|=~|!~)"', query))
    used.update(*(re.findall(r"\w+", names) for names in re.findall(r"\b(?:by|on) \((.*?)\)", query)))
    expect(used <= labels, f"no metric has the labels {used - labels}, in {query}")
    for label, value in re.findall(r'(\w+)="(.*?)"', query):
        expect(any(it.get(label) == value for it in series), f"no series has {label}={value}, in {query}")


def check_docs(series: list[dict[str, str]], alerts: set[str]) -> None:
    page = (CHECKOUT / "docs/reference/metrics.md").read_text()
    exported = {re.sub(r"_(bucket|sum|count)$", "", it["__name__"]) for it in series if it["__name__"] != "up"}
    for real, pattern in [(exported, rf"`({METRIC})"), (alerts, r"`(Spanlease\w+)")]:
        differing = real ^ set(re.findall(pattern, page))
        expect(not differing, f"docs/reference/metrics.md lacks or invents {sorted(differing)}")


def check(sandbox: Sandbox) -> None:
    sandbox.run("promtool check config deploy/monitoring/prometheus.yml")
    sandbox.run("promtool test rules deploy/monitoring/alerts.test.yml")
    start_a_transfer(sandbox)
    sandbox.run("cp deploy/monitoring/alerts.yml .; sed 's/15s/1s/' deploy/monitoring/prometheus.yml >prometheus.yml")
    sandbox.start("prometheus", "prometheus --config.file prometheus.yml --storage.tsdb.path samples")

    def rules() -> list[Any]:
        return [rule for group in ask(sandbox, "rules")["groups"] for rule in group["rules"]]

    def raised() -> set[str]:
        return {rule["name"] for rule in rules() if rule["state"] != "inactive" or rule["health"] != "ok"}

    panels, variables = dashboard_queries()
    for query in ["spanlease_agent_send_bits_per_second > 0", *panels, *variables]:
        wait_for_data(sandbox, query)
    series = ask(sandbox, "series", **{"match[]": f'{{__name__=~"{METRIC}|up"}}'})
    for query in panels + variables + [rule["query"] for rule in rules()]:
        check_names(series, query)

    alerts = {rule["name"] for rule in rules()}
    fired = set(re.findall(r"alertname: (\w+)\n +exp_alerts:\n", (FILES / "alerts.test.yml").read_text()))
    expect(alerts == fired, f"no test makes these fire: {sorted(alerts - fired)}")
    check_docs(series, alerts)
    retry("the controller's alert, and no other", lambda: raised() == {"SpanleaseControllerDown"})
    print(f"{len(alerts)} alerts and {len(panels)} queries of the dashboard fit what is exported")
