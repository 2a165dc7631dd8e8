//! Inboxes, and limits on where data goes.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use super::*;

/// `acme` has `hq`, and `cloud` has `gpu` at the site `aidc`.
pub(super) fn two_tenants() -> Cluster {
    let mut cluster = Cluster::direct(100);
    cluster.agents.remove("aidc");
    cluster.admin("tenant create cloud").exits(0);
    cluster.admin("agent invite gpu --site aidc --tenant cloud").exits(0);
    let agent = Daemon::start(&mut cluster.agent_command("gpu", ""), cluster.path("gpu.log"));
    cluster.agents.insert("gpu".into(), agent);
    wait_until("the agent", || cluster.with("cloud", "endpoint list --json").json()[0]["online"] == true);
    write_noise(&cluster.path("hq-root/data/samples"), 10_000_000);
    cluster
}

#[test]
fn a_guest_writes_under_its_inbox_and_nowhere_else() {
    let cluster = two_tenants();
    write_noise(&cluster.path("gpu-root/private/model"), 100);
    cluster.tenant("copy hq:/data cloud/gpu:/in/acme").fails(3, "there is no endpoint named");
    let inbox = cluster.with("cloud", "inbox create gpu:/in/acme --guest acme -q").id();
    assert_contains(cluster.tenant("inbox list").exits(0).stdout, "cloud/gpu:/in/acme");

    let transfer = cluster.tenant("copy hq:/data cloud/gpu:/in/acme/run --wait --json").exits(0).json();
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("gpu-root/in/acme/run"));
    assert_eq!(transfer["destination"], json!({"tenant": "cloud", "endpoint": "gpu", "path": "/in/acme/run"}));
    assert_eq!(cluster.tenant("ls cloud/gpu:/in/acme -q").id().trim_end_matches('/'), "run");
    let again =
        cluster.call("acme", &format!("POST /v1/transfers/{}/repeat", transfer["id"].as_str().unwrap()), &Value::Null);
    let again = cluster.tenant(&format!("wait {} --json", again.body["id"].as_str().unwrap())).exits(0).json();
    assert_eq!((&again["files"]["unchanged"], &again["destination"]), (&json!(1), &transfer["destination"]));
    assert_eq!(cluster.with("cloud", "list --json").json(), json!([]));

    for line in
        ["copy hq:/data cloud/gpu:/in/acme2", "copy hq:/data cloud/gpu:/in", "ls cloud/gpu:/private", "ls cloud/gpu:/"]
    {
        cluster.tenant(line).fails(4, "is in no inbox of yours");
    }
    for line in
        ["copy cloud/gpu:/in/acme hq:/back", "reserve hq cloud/gpu --rate 1Mbit/s --for 1m", "doctor hq cloud/gpu"]
    {
        cluster.tenant(line).fails(3, "there is no endpoint named");
    }
    cluster.tenant("copy hq:/data cloud/gpu:/in/acme --atomic").fails(4, "/in is in no inbox of yours");
    let journals = format!("/in/acme/.SpanLease-{}/old-1-0", transfer["id"].as_str().unwrap());
    cluster.tenant(&format!("copy hq:/data cloud/gpu:{journals} --wait")).fails(4, "staging directory");
    symlink("../../private", cluster.path("hq-root/data/door")).unwrap();
    let planted = cluster.tenant("copy hq:/data cloud/gpu:/in/acme --wait --json").exits(6).json();
    assert_contains(&planted["problems"][0]["reason"], "an inbox takes no symbolic links");
    assert!(fs::symlink_metadata(cluster.path("gpu-root/in/acme/door")).is_err());

    let slow = cluster.tenant("copy hq:/data cloud/gpu:/in/acme/slow --max-rate 1Mbit/s -q").id();
    cluster.wait_for_bytes(&slow, 1);
    cluster.tenant(&format!("inbox remove {inbox}")).fails(4, "only its host");
    cluster.with("cloud", &format!("inbox remove {inbox}")).exits(0);
    cluster.tenant(&format!("wait {slow}")).exits(9);
    wait_until("its staging to go", || names_in(&cluster.path("gpu-root/in/acme/slow")).is_empty());
    cluster.tenant("ls cloud/gpu:/in/acme").exits(3);
}

#[test]
fn a_tenant_s_limit_on_destinations_binds_its_members_and_the_operators() {
    let cluster = two_tenants();
    cluster.with("cloud", "inbox create gpu:/ --guest acme").exits(0);
    let reservation = cluster.reserve("--rate 1Mbit/s --for 1h");
    cluster
        .tenant("destinations set --sites hq")
        .fails(2, &format!("reservation {reservation} sends data to site aidc"));
    cluster.tenant(&format!("cancel {reservation}")).exits(0);

    cluster.tenant("destinations set --sites hq").exits(0);
    cluster.tenant("copy hq:/data cloud/gpu:/x").fails(4, "may not go to site aidc");
    cluster.tenant("reserve hq aidc --rate 1Mbit/s --for 1h").fails(4, "may not go to site aidc");
    cluster.admin("copy acme/hq:/data cloud/gpu:/x").fails(4, "may not go to site aidc");
    let place = |endpoint| json!({"endpoint": endpoint, "path": "/"});
    let nightly = json!({"source": place("hq"), "destination": place("aidc"), "cron": "0 0 * * *", "time_zone": "UTC"});
    assert_eq!(cluster.call("acme", "POST /v1/schedules", &nightly).status, 403);
    let limit = |flags: &str| cluster.tenant(&format!("destinations set {flags} --json")).exits(0).json();
    assert_eq!(limit("--tenants cloud"), json!({"sites": ["hq"], "tenants": ["cloud"], "relays": []}));
    cluster.tenant("destinations set").exits(2);
    assert_eq!(limit("--any-site"), json!({"sites": null, "tenants": ["cloud"], "relays": []}));
    cluster.tenant("destinations set --tenants").exits(0);
    cluster.tenant("copy hq:/data cloud/gpu:/x").fails(4, "may not go to tenant cloud");
    assert!(names_in(&cluster.path("gpu-root")).is_empty());
    cluster.tenant("destinations set --sites hq,aidc --tenants cloud").exits(0);
    cluster.tenant("copy hq:/data cloud/gpu:/x --wait").exits(0);
}
