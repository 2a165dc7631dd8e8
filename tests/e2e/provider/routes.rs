//! Every route in the spec, tried with no token, each role, each scope and another tenant.

use std::fs;

use serde_json::{Value, json};

use super::*;

const NOTHING: &str = "00000000-0000-0000-0000-000000000000";
const ROLES: [&str; 3] = ["viewer", "member", "admin"];
const SCOPES: [&str; 6] = ["transfers", "reservations", "endpoints", "usage", "access", "network"];

struct Operation {
    id: String,
    method: String,
    route: String,
    /// What its summary has in brackets.
    audience: String,
}

fn operations(cluster: &Cluster) -> Vec<Operation> {
    let spec = cluster.http("GET /openapi.json", &[], &Value::Null).body;
    let all = spec["paths"].as_object().unwrap().iter().flat_map(|(route, item)| {
        item.as_object().unwrap().iter().map(move |(method, operation)| {
            let audience = operation["summary"].as_str().unwrap().rsplit_once('(').map_or("", |(_, it)| it);
            Operation {
                id: operation["operationId"].as_str().unwrap().into(),
                method: method.to_uppercase(),
                route: route.clone(),
                audience: audience.trim_end_matches(')').into(),
            }
        })
    });
    all.collect()
}

impl Operation {
    fn area(&self) -> &str {
        self.route.split('/').nth(2).unwrap()
    }

    /// Worked out from the route, and not from the broker's own table.
    fn least_role(&self) -> usize {
        match (self.area(), self.method.as_str()) {
            ("session" | "sign-in-links" | "tokens" | "quotes", _) => 0,
            ("users" | "webhooks" | "audit" | "oidc" | "signing-keys" | "invites", _) => 2,
            (_, "GET") => 0,
            ("transfers" | "schedules" | "reservations" | "checkups" | "links" | "traffic" | "removals", _) => 1,
            _ => 2,
        }
    }

    fn reaches_into_a_tenant(&self) -> bool {
        let last = self.route.rsplit('/').next().unwrap();
        self.id == "change_schedule"
            || self.method == "POST"
                && ["transfers", "repeat", "run", "schedules", "forwards", "shares", "routes", "invites"]
                    .contains(&last)
    }

    /// `any` and `all` are for routes outside the scopes.
    fn scope(&self) -> &str {
        match (self.area(), self.method.as_str()) {
            ("session" | "sign-in-links" | "tasks", _) => "any",
            ("endpoints" | "tenants" | "inboxes" | "destinations", "GET") => "any",
            ("transfers" | "schedules" | "quotes" | "checkups" | "files" | "removals", _) => "transfers",
            ("reservations" | "availability", _) => "reservations",
            ("invites" | "agents" | "endpoints" | "inboxes" | "destinations", _) => "endpoints",
            ("statements" | "tariffs", _) => "usage",
            ("topology" | "sites" | "links" | "traffic" | "controllers", _) => "network",
            ("tenants", _) if self.route.ends_with("terms") => "network",
            ("webhooks", "POST") if self.route == "/v1/webhooks" => "all",
            ("tokens" | "webhooks", _) | (_, "GET") => "access",
            _ => "all",
        }
    }

    /// Well formed, so that it gets as far as the check of who is asking.
    fn body(&self) -> Value {
        let place = |endpoint| json!({"endpoint": endpoint, "path": "/data"});
        let socket = |endpoint| json!({"endpoint": endpoint, "address": "127.0.0.1:9"});
        match self.id.as_str() {
            "apply_topology" => json!({"sites": [], "links": []}),
            "add_traffic" => json!({"readings": []}),
            "register_controller" => json!({"url": "nonsense"}),
            "enrol_agent" => json!({"key": format!("sha256//{}=", "A".repeat(43))}),
            "drain_link" | "set_tenant_terms" | "change_tenant_terms" | "change_endpoint" | "set_destinations" => {
                json!({})
            }
            "set_tariff" => json!({"currency": "EUR"}),
            "set_oidc_provider" | "change_oidc_provider" => json!({"issuer": "nonsense", "client_id": "x"}),
            "create_webhook" => json!({"url": "nonsense"}),
            "create_inbox" => json!({"endpoint": "hq", "path": "/", "guest": "nobody"}),
            "change_inbox" => json!({"allow": "delete"}),
            "create_transfer" => {
                json!({"source": place("acme/hq"), "destination": place("acme/aidc"), "dry_run": true})
            }
            "create_schedule" => {
                json!({"source": place("acme/hq"), "destination": place("acme/aidc"), "cron": "0 0 1 1 *", "time_zone": "UTC"})
            }
            "create_checkup" => json!({"source": "acme/hq", "destination": "acme/none"}),
            "quote_transfer" => json!({"source": "acme/hq", "destination": "acme/aidc", "size_bytes": 1}),
            "create_reservation" => {
                json!({"endpoints": ["acme/hq", "acme/aidc"], "rate_bps": 100_000, "duration_s": 1})
            }
            "create_user" => json!({"name": "x", "role": "viewer", "tenant": "acme"}),
            "change_user" => json!({"role": "admin"}),
            "remove_files" => json!({"endpoint": "acme/hq", "path": "/data", "dry_run": true}),
            "change_transfer" | "change_schedule" => json!({"within_s": 3600}),
            "change_reservation" => json!({"duration_s": 3600}),
            "create_forward" => json!({"listen": socket("hq"), "to": socket("aidc")}),
            "create_share" => json!({"source": place("hq"), "listen": socket("aidc")}),
            "create_route" => json!({"nets": {"hq": ["192.0.2.0/25"], "aidc": ["192.0.2.128/25"]}}),
            _ => json!({"name": "x"}),
        }
    }

    fn line(&self, id: &str, name: &str) -> String {
        let id = if self.area() == "signing-keys" { "99" } else { id };
        let route = self.route.replace("{id}", id).replace("{name}", name).replace("{month}", "2027-01");
        let route = route.split('/').map(|part| if part.starts_with('{') { NOTHING } else { part }).collect::<Vec<_>>();
        let query = "endpoint=acme/hq&source=acme/hq&destination=acme/aidc&tenant=acme";
        let query = if self.method == "GET" { query } else { "" };
        format!("{} {}?{query}", self.method, route.join("/"))
    }
}

#[test]
fn every_route_refuses_the_tokens_roles_and_scopes_that_it_is_not_for() {
    let cluster = Cluster::direct(10);
    cluster.admin("agent invite hq --tenant acme --out invite.context").exits(0);
    // An agent that is connected would have its token renewed by the rotation below.
    cluster.admin("agent invite hq --tenant acme --out spent.context").exits(0);
    let enrolled = cluster.call("spent", "POST /v1/agents", &json!({"key": format!("sha256//{}A=", "B".repeat(42))}));
    fs::write(cluster.path("agent.context"), enrolled.body.to_string()).unwrap();
    // The operator's claims under the tenant's signature.
    let [admin, tenant] = ["broker/admin.context", "acme.context"]
        .map(|file| cluster.context(file)["token"].as_str().unwrap().to_owned());
    let forged = format!("{}.{}", admin.rsplit_once('.').unwrap().0, tenant.rsplit_once('.').unwrap().1);
    fs::write(cluster.path("forged.context"), json!({"token": forged}).to_string()).unwrap();
    for (account, maker) in [("operator", "broker/admin"), ("tenant", "acme")] {
        for flag in
            ROLES.map(|it| format!("{it} --role {it}")).iter().chain(&SCOPES.map(|it| format!("{it} --scopes {it}")))
        {
            cluster.with(maker, &format!("token create {account}-{flag}")).exits(0);
        }
    }

    let all = operations(&cluster);
    assert!(all.len() > 90);
    for operation in all.iter().filter(|it| it.audience != "no token") {
        let (line, body, audience) = (operation.line(NOTHING, "nobody"), operation.body(), operation.audience.as_str());
        let status = |name: &str| cluster.call(name, &line, &body).status;
        assert_eq!((cluster.http(&line, &[], &body).status, status("forged")), (401, 401), "{line}");
        let strangers: &[&str] = match audience {
            "agents" => &["operator-admin", "tenant-admin", "invite"],
            "with an invite as the token" => &["operator-admin", "tenant-admin", "agent"],
            "operators" => &["tenant-admin", "agent", "invite"],
            "tenants" => &["operator-admin", "agent", "invite"],
            "" => &["agent", "invite"],
            // A controller's callback needs a signature, which no token replaces.
            _ => {
                assert_eq!(status("operator-admin"), 401, "{line}");
                continue;
            }
        };
        strangers.iter().for_each(|name| assert_eq!(status(name), 403, "{line} as {name}"));
        let accounts: &[&str] = match audience {
            "operators" => &["operator"],
            "tenants" => &["tenant"],
            "" => &["operator", "tenant"],
            _ => &[],
        };
        for account in accounts {
            let (least, needed) = match *account == "operator" && operation.reaches_into_a_tenant() {
                true => (2, "all"),
                false => (operation.least_role(), operation.scope()),
            };
            let roles = ROLES.iter().enumerate().map(|(rank, role)| (role, rank >= least));
            let scopes = SCOPES.iter().map(|scope| (scope, ["any", scope].contains(&needed)));
            for (name, allowed) in roles.chain(scopes) {
                let status = status(&format!("{account}-{name}"));
                assert!(
                    status != 401 && status < 500 && (status != 403) == allowed,
                    "{line} as {account}-{name}: {status}"
                );
            }
        }
    }
}

#[test]
fn no_route_shows_or_changes_what_is_another_tenant_s() {
    let cluster = Cluster::direct(10);
    write_dataset(&cluster.path("hq-root/data"), 100);
    for name in ["rival", "friend"] {
        cluster.admin(&format!("tenant create {name}")).exits(0);
    }
    let made = |line: &str| cluster.with("acme", &format!("{line} -q")).id();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let checkup = cluster.call("acme", "POST /v1/checkups", &json!({"source": "hq", "destination": "aidc"}));
    let (transfer, user) = (cluster.submit(""), cluster.tenant("user add ann@acme.example --json").json());
    let owned = [
        ("transfers", transfer.clone()),
        ("tasks", transfer),
        ("reservations", cluster.reserve("--rate 1Mbit/s --for 1h")),
        (
            "schedules",
            text(
                &cluster.call("acme", "POST /v1/schedules", &operation(&cluster, "create_schedule").body()).body["id"],
            ),
        ),
        ("checkups", text(&checkup.body["id"])),
        ("users", text(&user["id"])),
        ("tokens", made("token create spare")),
        ("invites", made("agent invite hq --out spare.invite")),
        (
            "webhooks",
            made(&format!("webhook add http://{}:9/ --events late --secret-file secret", cluster.address(201))),
        ),
        ("inboxes", made("inbox create aidc:/in --guest friend")),
        ("endpoints", text(&cluster.get("acme", "/v1/endpoints")["items"][0]["id"])),
        ("agents", made("agent list").lines().next().unwrap().into()),
    ];

    let mut hidden = 0;
    for operation in operations(&cluster).iter().filter(|it| ["", "tenants"].contains(&it.audience.as_str())) {
        let id = owned.iter().find(|(area, _)| *area == operation.area()).map_or(NOTHING, |(_, id)| id);
        let (line, body) = (operation.line(id, "acme"), operation.body());
        let answer = cluster.call("rival", &line, &body);
        if operation.route.contains('{') || body.to_string().contains("acme") {
            assert_eq!(answer.status, 404, "{line}: {}", answer.body);
            hidden += 1;
        } else {
            let bare = cluster.call("rival", line.split('?').next().unwrap(), &body);
            for shown in [answer, bare].iter().filter(|answer| answer.status < 400) {
                // Its own audit log names what it has tried.
                let shown = if operation.area() == "audit" {
                    shown.body["items"].as_array().unwrap().iter().map(|it| it["tenant"].to_string()).collect()
                } else {
                    shown.body.to_string()
                };
                assert!(!shown.contains("acme") && owned.iter().all(|(_, id)| !shown.contains(id)), "{line}: {shown}");
            }
        }
    }
    assert!(hidden > 40, "{hidden}");
    assert_eq!(cluster.get("acme", "/v1/transfers?unfinished=true")["items"].as_array().unwrap().len(), 1);
    assert_eq!(made("agent list").lines().count(), 2);
}

fn operation(cluster: &Cluster, id: &str) -> Operation {
    operations(cluster).into_iter().find(|operation| operation.id == id).unwrap()
}
