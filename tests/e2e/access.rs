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
