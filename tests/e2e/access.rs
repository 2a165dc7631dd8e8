//! Who may see and do what.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn one_tenant_can_neither_see_nor_use_what_is_another_s() {
    let cluster = Cluster::direct(10);
    write_dataset(&cluster.path("hq-root/data"), 30);
    let id = cluster.submit("");
    cluster.admin("tenant create rival --out rival.context").exits(0);
    cluster.admin("agent invite den --site aidc --tenant rival").exits(0);
    let rival = |line: &str| run(&mut cluster.command("rival.context", line));

    assert_eq!(rival("endpoint list -q").stdout, "den\n");
    assert_eq!(rival("tenant list -q").stdout, "rival\n");
    assert_eq!(rival("list --json").json(), json!([]));
    for line in
        ["copy hq:/data den:/loot", "copy acme/hq:/data den:/loot", "copy den:/ acme/aidc:/junk", "doctor den acme/hq"]
    {
        rival(line).fails(3, "there is no endpoint named");
    }
    for command in ["show", "wait", "events", "cancel"] {
        rival(&format!("{command} {id}")).fails(3, "there is no transfer");
    }
    rival("agent invite hq --tenant acme").exits(4);
    rival("agent invite new --site hq").exits(4);
    rival("agent invite den").exits(0);
    cluster.admin("copy acme/hq:/data rival/den:/loot").fails(4, "different tenants");
    assert_ne!(cluster.show(&id)["state"], "cancelled");

    let for_operator = cluster.admin(&format!("show {id} --json")).exits(0).json();
    assert_eq!((&for_operator["size_bytes"], &for_operator["source"]["path"]), (&json!(30_000_000), &Value::Null));
    let failed = cluster.tenant("copy hq:/merger-plans aidc:/x -q").exits(3).stdout;
    assert!(
        ["show", "events"].iter().all(|command| !cluster
            .admin(&format!("{command} {failed} --json"))
            .exits(0)
            .stdout
            .contains("merger"))
    );
}

#[test]
fn every_route_in_the_spec_refuses_the_roles_that_it_is_not_for() {
    let cluster = Cluster::direct(10);
    cluster.admin("agent invite hq --tenant acme --out spare.invite").exits(0);
    fs::write(cluster.path("agent.context"), cluster.context("hq-agent/agent.json")["enrolled"]["broker"].to_string())
        .unwrap();
    // The operator's claims under the tenant's signature.
    let [admin, tenant] = ["broker/admin.context", "acme.context"]
        .map(|file| cluster.context(file)["token"].as_str().unwrap().to_owned());
    let forged = format!("{}.{}", admin.rsplit_once('.').unwrap().0, tenant.rsplit_once('.').unwrap().1);
    fs::write(cluster.path("forged.context"), json!({"token": forged}).to_string()).unwrap();

    let spec: Value = serde_json::from_str(&cluster.curl("", "GET", "/openapi.json", &[]).1).unwrap();
    for (route, operations) in spec["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let summary = operation["summary"].as_str().unwrap();
            let body = match operation["operationId"].as_str().unwrap() {
                "apply_topology" => json!({"sites": [], "links": []}),
                "register_controller" => json!({"url": "http://127.0.0.1:9/"}),
                "enrol_agent" => json!({"key": format!("sha256//{}=", "A".repeat(43))}),
                "drain_link" | "set_tenant_terms" => json!({}),
                "set_tariff" => json!({"currency": "EUR"}),
                _ => json!({"name": "x"}),
            };
            let route = route.replace("{id}", "00000000-0000-0000-0000-000000000000").replace("{name}", "acme");
            let status = |context| cluster.curl(context, &method.to_uppercase(), &route, &["-d", &body.to_string()]).0;
            assert_eq!((status(""), status("forged.context")), (401, 401), "{summary}");
            let strangers: &[&str] = match summary.rsplit_once('(').map(|(_, role)| role) {
                Some("operators)") => &["acme.context", "agent.context", "spare.invite"],
                Some("agents)") => &["broker/admin.context", "acme.context", "spare.invite"],
                Some("with an invite as the token)") => &["broker/admin.context", "acme.context", "agent.context"],
                Some(_) => &[],
                None => &["agent.context", "spare.invite"],
            };
            strangers.iter().for_each(|context| assert_eq!(status(context), 403, "{summary} as {context}"));
        }
    }
}

#[test]
fn an_invite_works_once() {
    let cluster = Cluster::direct(10);
    cluster.admin("agent run --dir second --invite hq.invite").fails(4, "this invite has been used");
    cluster.admin("agent run --dir third --invite acme.context").fails(4, "needs an invite");
    cluster.admin("agent run --dir fourth").fails(2, "has not enrolled yet");
    cluster.admin("agent run --dir hq-agent").fails(1, "another agent is running");
    let key = cluster.tenant("endpoint list --json").json()[0]["agents"][0]["key"].clone();
    assert_eq!(cluster.post("hq.invite", "/v1/agents", &json!({"key": key})).0, 403);
}

#[test]
fn no_secret_reaches_a_log_or_an_output_and_its_files_are_private() {
    use std::os::unix::fs::MetadataExt;

    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 1);
    let id = cluster.submit("");
    cluster.finish(&id);
    let mut said: String = ["broker.log", "broker/postgres.log", "hq.log", "aidc.log"]
        .map(|log| fs::read_to_string(cluster.path(log)).unwrap())
        .concat();
    for line in [
        "controller list",
        "tenant create other",
        "tenant context acme",
        "agent invite hq --tenant acme --out new.invite",
        "endpoint list",
        "tenant create acme",
        &format!("show {id}"),
    ] {
        let ran = cluster.admin(&format!("{line} --json"));
        said += &(ran.stdout + &ran.stderr);
    }
    // Every JWT begins with these characters.
    for secret in ["eyJ", &LAB_SECRET[6..], "PRIVATE KEY", "the routers' key"] {
        assert!(!said.contains(secret), "{secret}");
    }
    for file in ["broker/admin.context", "acme.context", "hq.invite", "hq-agent/agent.json", "broker/postgres"] {
        assert_eq!(fs::metadata(cluster.path(file)).unwrap().mode() & 0o077, 0, "{file}");
    }
}
