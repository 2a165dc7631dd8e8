"""Makes every operation succeed once, since random input seldom does, and checks each answer against the spec."""

import json
import re
import time
from pathlib import Path
from typing import Any

import jsonschema_rs
import schemathesis
from schemathesis.core import NOT_SET

from tools.rig import Json, expect, from_now, signature, wait_for

from ..loopback import COPY, LINK, PAIR, RESERVATION, TOPOLOGY, URL, Loopback, new_pin

SPEC = Path("openapi/spanlease.json").resolve()
PASSWORD = "only for this check"


class Tour:
    """`requests` has each operation's last request. `kept` has the ids and names that the later ones depend on."""

    def __init__(self, rig: Loopback) -> None:
        self.rig, self.schema = rig, schemathesis.openapi.from_path(SPEC)
        self.spec = json.loads(SPEC.read_text())
        self.requests: dict[str, Json] = {}
        self.kept = ["acme"]
        self.caller = {"authorization": f"Bearer {rig.tenant}"}
        self.cookie = self.controller_secret = ""

    def use_token(self, token: str) -> None:
        self.caller = {"authorization": f"Bearer {token}"}

    def call(self, name: str, body: Json | None = None, /, query: Json | None = None, **path: Any) -> Any:
        case = self.schema.find_operation_by_id(name).Case(
            path_parameters=path, query=query, body=NOT_SET if body is None else body
        )
        response = case.call(base_url=URL, headers=self.caller, allow_redirects=False)
        expect(response.status_code < 400, f"{name} was answered with {response.status_code}: {response.text}")
        checks = schemathesis.checks
        conformance = [checks.status_code_conformance, checks.content_type_conformance]
        case.validate_response(response, checks=[*conformance, checks.response_schema_conformance])
        documented = case.operation.definition.raw["responses"]
        expect(str(response.status_code) in documented, f"the spec has no {response.status_code} for {name}")
        self.requests[name] = {"path": path, "query": query or {}, "body": body}
        self.cookie = response.headers.get("set-cookie", [self.cookie])[0].split(";")[0]
        return response.json() if "application/json" in response.headers.get("content-type", []) else response.text

    def follow(self, kind: str, task: str, follow: str = "false") -> None:
        """The spec can only say in words what a stream's messages hold."""
        stream = self.call(f"follow_{kind}", query={"follow": follow}, id=task)
        messages = re.findall("^event: (.*)\n(?:id: .*\n)?data: (.*)$", stream, re.MULTILINE)
        expect({name for name, _ in messages} == {"event", kind}, f"the stream of a {kind} was: {stream}")
        for name, data in messages:
            schema = {"$ref": f"#/components/schemas/{name.title()}", "components": self.spec["components"]}
            jsonschema_rs.validate(schema, json.loads(data), validate_formats=True)

    def keep(self, made: Json) -> str:
        self.kept.append(made["id"])
        return str(made["id"])

    def network(self) -> None:
        self.use_token(self.rig.operator)
        for name in ["gone", "spare"]:
            self.controller_secret = self.call("register_controller", {"url": self.rig.mock_url}, name=name)["secret"]
        self.call("remove_controller", name="gone")
        spare = LINK | {"name": "spare", "between": ["hq", "far"], "controller": "spare"}
        shared = LINK | {"name": "shared", "between": ["aidc", "far"], "shared": True}
        self.call("apply_topology", {"sites": [*TOPOLOGY["sites"], {"name": "far"}], "links": [LINK, spare, shared]})
        self.call("add_traffic", {"readings": [{"link": "shared", "at": from_now(-3600), "rate_bps": 10**6}]})
        self.call("drain_link", {}, name="spare")
        self.call("list_links")
        self.call("get_drain", name="spare")
        self.call("undrain_link", name="spare")
        self.call("get_link_calendar", name="north")
        self.call("get_topology")
        self.call("export_topology")
        self.call("list_controllers")
        report = {"type": "link.changed", "link": "spare", "up": True, "capacity_bps": 10**8}
        self.caller = signature(self.controller_secret, json.dumps(report))
        self.call("controller_callback", report, name="spare")

    def tenants(self) -> None:
        self.use_token(self.rig.operator)
        for name in ["gone", "default"]:
            self.call("set_tariff", {"currency": "EUR", "per_tb": "2.00", "per_gbps_hour": "0.40"}, name=name)
        self.call("remove_tariff", name="gone")
        self.call("list_tariffs")
        self.call("get_tariff", name="default")
        self.call("create_tenant", {"name": "guest"})
        self.call("create_tenant_token", name="guest")
        self.call("set_tenant_terms", {"weight": 2, "prefixes": ["10.9.0.0/16"], "dscps": [10]}, name="guest")
        self.call("change_tenant_terms", {"weight": 3}, name="guest")
        self.call("get_tenant_terms", name="guest")
        self.call("create_invite", {"endpoint": "depot", "site": "hq", "tenant": "guest"})
        depot = next(it["id"] for it in self.call("list_endpoints")["items"] if it["name"] == "depot")
        self.call("change_endpoint", {"max_rate_bps": 10**9}, id=depot)
        self.call("reset_capacity", id=depot)
        self.call("get_endpoint", id=depot)
        self.call("get_tenant", name="acme")
        self.call("list_tenants")
        self.call("list_tenant_usage", month=from_now(0)[:7])
        invite = self.call("create_invite", {"endpoint": "gone", "site": "hq", "tenant": "guest", "expires_in_s": 60})
        self.call("list_invites")
        self.call("revoke_invite", id=invite["id"])
        gone = next(it["id"] for it in self.call("list_endpoints")["items"] if it["name"] == "gone")
        self.call("remove_endpoint", id=gone)
        self.call("create_tenant", {"name": "typo"})
        self.call("rename_tenant", {"name": "gone"}, name="typo")
        self.call("remove_tenant", name="gone")
        self.call("rename_site", {"name": "near"}, query={"dry_run": "true"}, name="hq")
        self.call("remove_site", query={"dry_run": "true"}, name="far")
        self.use_token(self.rig.tenant)
        inbox = self.call("create_inbox", {"endpoint": "aidc", "path": "/in", "guest": "guest"})
        self.call("list_inboxes")
        self.call("change_inbox", {"allow": "replace"}, id=inbox["id"])
        self.call("get_inbox", id=inbox["id"])
        self.call("remove_inbox", id=inbox["id"])
        self.call("set_destinations", {"tenants": ["guest"]})
        self.call("get_destinations")

    def transfers(self) -> None:
        self.call("quote_transfer", PAIR | {"size_bytes": 10**15, "within_s": 60})
        self.call("quote_transfer", PAIR | {"size_bytes": 10**9})
        self.call("get_availability", query=PAIR)
        self.call("list_files", query={"endpoint": "hq"})
        self.call("remove_files", COPY["source"] | {"dry_run": True})
        done = self.call("create_transfer", COPY | {"files": ["file", "missing"], "within_s": 600})["id"]
        self.follow("transfer", done, "true")
        for name in ["get_transfer", "report_transfer", "list_samples", "get_task", "repeat_transfer"]:
            self.call(name, id=done)
        for name in ["cancel_transfer", "pause_transfer"]:
            booked = self.call(
                "create_transfer", COPY | {"start": from_now(86_400), "size_bytes": 10**9, "within_s": 600}
            )
            self.call(name, id=booked["id"])
        self.call("resume_transfer", id=self.keep(booked))
        self.call("change_transfer", {"within_s": 900}, id=booked["id"])
        self.call("create_transfer", COPY)
        self.call("list_transfers")
        self.call("get_task_usage", id=done)
        checkup = self.call("create_checkup", PAIR)["id"]
        wait_for("the checkup", lambda: self.call("get_checkup", id=checkup)["findings"])
        self.agents(done)

    def agents(self, file_list: str) -> None:
        self.kept += [agent["id"] for it in self.call("list_endpoints")["items"] for agent in it["agents"]]
        self.use_token(self.call("create_invite", {"endpoint": "hq", "tenant": "acme"})["token"])
        agent = self.call("enrol_agent", {"key": new_pin()})
        self.use_token(agent["token"])
        self.call("get_file_list", id=file_list)
        self.use_token(self.rig.tenant)
        self.call("revoke_agent", id=agent["agent_id"])

    def schedules(self) -> None:
        for name in ["cancel_schedule", "pause_schedule"]:
            schedule = self.call("create_schedule", COPY | {"cron": "30 2 * * *", "time_zone": "Europe/Berlin"})
            self.call(name, id=schedule["id"])
        self.call("resume_schedule", id=self.keep(schedule))
        self.call("get_schedule", id=schedule["id"])
        self.call("change_schedule", {"by": "06:00"}, id=schedule["id"])
        self.call("run_schedule", query={"dry_run": "true"}, id=schedule["id"])
        self.follow("schedule", schedule["id"])
        self.call("list_schedules")

    def reservations(self) -> None:
        for name in ["cancel_reservation", "release_reservation", "pause_reservation"]:
            reservation = self.call("create_reservation", RESERVATION | {"lease_s": 3600})
            self.rig.reaches(f"/reservations/{reservation['id']}", "running")
            self.call(name, id=reservation["id"])
        live = self.keep(reservation)
        self.call("resume_reservation", id=live)
        self.call("renew_reservation", id=live)
        self.call("change_reservation", {"rate_bps": 2 * 10**7}, id=live)
        listen, to = ({"endpoint": end, "address": f"127.0.0.1:{port}"} for end, port in [("aidc", 7100), ("hq", 7101)])
        forward = self.call("create_forward", {"listen": listen, "to": to}, id=live)
        self.call("get_service", id=live, service_id=forward["id"])
        self.call("close_service", id=live, service_id=forward["id"])
        self.call("create_share", {"source": COPY["source"], "listen": listen}, id=live)
        self.follow("reservation", live)
        self.call("get_reservation", id=live)
        # A route is taken on trust until its reservation begins, if the agents are away.
        self.use_token(self.rig.operator)
        for end, site in [("here", "hq"), ("there", "aidc")]:
            self.call("create_invite", {"endpoint": end, "site": site, "tenant": "acme"})
        self.use_token(self.rig.tenant)
        ends = {"endpoints": ["here", "there"], "start": from_now(86_400)}
        later = self.keep(self.rig.do("POST /reservations", RESERVATION | ends))
        self.call("create_route", {"nets": {"here": ["10.1.0.0/24"], "there": ["10.2.0.0/24"]}}, id=later)
        self.call("list_reservations")

    def webhooks(self) -> None:
        self.call("remove_webhook", id=self.call("create_webhook", {"url": self.rig.mock_url})["id"])
        webhook = self.keep(self.call("create_webhook", {"url": self.rig.mock_url}))
        delivery = self.call("test_webhook", id=webhook)["id"]
        wait_for("a delivery", lambda: any(it["attempts"] for it in self.call("list_deliveries", id=webhook)["items"]))
        self.call("retry_delivery", id=webhook, delivery=delivery)
        self.call("list_webhooks")

    def people(self) -> None:
        self.call("remove_user", id=self.call("create_user", {"name": "gone", "role": "viewer"})["id"])
        user = self.keep(self.call("create_user", {"name": "ada", "role": "viewer", "password": PASSWORD}))
        self.call("change_user", {"role": "member"}, id=user)
        self.call("list_users")
        self.call("get_user", id=user)
        self.call("revoke_token", id=self.call("create_token", {"name": "gone", "scopes": ["usage"]})["id"])
        self.call("sign_in_by_link", {"code": self.call("create_sign_in_link")["url"].rsplit("/", 1)[1]})
        session = self.call("sign_in", {"tenant": "acme", "name": "ada", "password": PASSWORD})
        self.caller = {"cookie": self.cookie, "x-csrf-token": session["csrf_token"]}
        self.call("get_session")
        self.call("change_password", {"current_password": PASSWORD, "password": PASSWORD})
        self.call("sign_out")
        self.use_token(self.rig.tenant)
        self.kept += [token["id"] for token in self.call("list_tokens")["items"]]
        for name in ["get_statement", "list_statement_lines"]:
            self.call(name, query={"tenant": "acme"}, month=time.strftime("%Y-%m", time.gmtime()))

    def operators(self) -> None:
        self.use_token(self.rig.operator)
        self.kept += [token["id"] for token in self.call("list_tokens")["items"]]
        self.call("set_oidc_provider", {"issuer": self.rig.mock_url, "client_id": "spanlease"})
        self.call("change_oidc_provider", {"client_id": "broker"})
        for name in ["get_oidc_provider", "get_sign_in_methods", "start_oidc", "finish_oidc", "remove_oidc_provider"]:
            self.call(name)
        self.call("rotate_signing_key")
        self.call("list_signing_keys")
        self.call("list_audit_entries")

    def run(self) -> None:
        self.network()
        self.tenants()
        self.transfers()
        self.schedules()
        self.reservations()
        self.webhooks()
        self.people()
        self.operators()
        every = {operation["operationId"] for item in self.spec["paths"].values() for operation in item.values()}
        # The agents have made the WebSocket, and retiring the first key would shut everybody out.
        missed = every - self.requests.keys() - {"connect_agent", "retire_signing_key"}
        expect(not missed, f"the tour lacks {', '.join(sorted(missed))}")
        print(f"{len(self.requests)} of {len(every)} operations succeeded as the spec says", flush=True)
