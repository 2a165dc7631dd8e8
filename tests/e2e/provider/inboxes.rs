//! What a guest may do to the files that are in an inbox.

use std::fs;

use super::{sharing::two_tenants, *};

const REFUSAL: &str = "cloud does not allow deletion in this inbox";

fn schedule_mirror(cluster: &Cluster) -> Ran {
    let mut command = cluster.command("acme.context", "schedule hq:/small cloud/gpu:/in --delete -q");
    run(command.args(["--cron", "*/5 * * * * *"]))
}

#[test]
fn a_guest_deletes_only_while_the_host_allows_it() {
    let cluster = two_tenants();
    write_noise(&cluster.path("hq-root/small/one"), 100);
    let own = cluster.path("gpu-root/in/the-host-s");
    write_noise(&own, 100);
    let inbox = cluster.with("cloud", "inbox create gpu:/in --guest acme -q").id();
    let allow = |what: &str| cluster.with("cloud", &format!("inbox set {inbox} --allow {what}")).exits(0);
    let mirror = |flags: &str| cluster.tenant(&format!("copy hq:/small cloud/gpu:/in --delete --wait -q {flags}"));
    for flags in ["", "--dry-run"] {
        mirror(flags).fails(4, REFUSAL);
    }
    cluster.tenant(&format!("inbox set {inbox} --allow delete")).fails(4, "only its host");
    cluster.admin(&format!("inbox set {inbox} --allow delete")).exits(4);
    allow("replace");
    mirror("").fails(4, REFUSAL);
    schedule_mirror(&cluster).fails(4, REFUSAL);
    assert!(own.exists());

    allow("delete");
    let kept = cluster.with("cloud", "inbox create gpu:/in/kept --guest acme -q").id();
    mirror("").fails(4, REFUSAL);
    cluster.with("cloud", &format!("inbox remove {kept}")).exits(0);
    let done = mirror("").id();
    assert_eq!(names_in(&cluster.path("gpu-root/in")), ["one"]);

    // Taking it back reaches a mirror that is under way, one that is run again, and a schedule's runs.
    let schedule = schedule_mirror(&cluster).id();
    cluster.tenant(&format!("pause {schedule}")).exits(0);
    write_noise(&own, 100);
    let slow = cluster.tenant("copy hq:/data cloud/gpu:/in --delete --max-rate 1Mbit/s -q").id();
    cluster.wait_for_bytes(&slow, 1);
    allow("replace");
    cluster.tenant(&format!("wait {slow}")).exits(4);
    assert_contains(&cluster.show(&slow)["error"]["detail"], REFUSAL);
    assert_eq!(cluster.call("acme", &format!("POST /v1/transfers/{done}/repeat"), &Value::Null).status, 403);
    cluster.tenant(&format!("resume {schedule}")).exits(0);
    let run = wait_for("a run to end", || {
        let run = cluster.show(&schedule)["last_run"].clone();
        (run["state"] == "failed").then(|| cluster.show(run["id"].as_str().unwrap()))
    });
    assert_contains(&run["error"]["detail"], REFUSAL);
    assert!(own.exists());
    allow("delete");
    wait_until("a run to delete it", || !own.exists());
    cluster.with("cloud", &format!("inbox remove {inbox}")).exits(0);
    assert_eq!(cluster.show(&schedule)["state"], "cancelled");
}

#[test]
fn a_guest_replaces_only_while_the_host_allows_it() {
    let cluster = two_tenants();
    write_noise(&cluster.path("hq-root/small/model"), 100);
    let own = cluster.path("gpu-root/in/model");
    write_noise(&own, 50);
    let inbox = cluster.with("cloud", "inbox create gpu:/in --guest acme -q").id();
    let allow = |what: &str| cluster.with("cloud", &format!("inbox set {inbox} --allow {what}")).exits(0);
    cluster.tenant("copy hq:/small cloud/gpu:/in --wait").exits(6);
    assert_eq!(fs::read(&own).unwrap().len(), 50);
    allow("replace");
    cluster.tenant("copy hq:/small cloud/gpu:/in --wait").exits(0);
    assert_eq!(fs::read(&own).unwrap().len(), 100);

    write_noise(&cluster.path("gpu-root/in/samples"), 50);
    let slow = cluster.tenant("copy hq:/data cloud/gpu:/in --max-rate 1Mbit/s -q").id();
    cluster.wait_for_bytes(&slow, 1);
    allow("add");
    cluster.tenant(&format!("wait {slow}")).exits(4);
    assert_contains(&cluster.show(&slow)["error"]["detail"], "no longer allows replacing");
    cluster.wait_for_release(&slow);
    assert_eq!(fs::read(cluster.path("gpu-root/in/samples")).unwrap().len(), 50);
}

#[test]
fn a_link_that_the_host_has_put_into_an_inbox_leads_no_guest_out_of_it() {
    let cluster = two_tenants();
    ["hq-root/small/file", "gpu-root/private/secret", "gpu-root/in/own"]
        .iter()
        .for_each(|name| write_noise(&cluster.path(name), 10));
    std::os::unix::fs::symlink("../private", cluster.path("gpu-root/in/out")).unwrap();
    cluster.with("cloud", "inbox create gpu:/in --guest acme -q").id();
    for line in
        ["ls cloud/gpu:/in/out", "copy hq:/small cloud/gpu:/in/out/new --wait", "verify hq:/small cloud/gpu:/in/out"]
    {
        cluster.tenant(line).exits(4);
    }
    assert_eq!(names_in(&cluster.path("gpu-root/private")), ["secret"]);
    cluster.with("cloud", "ls gpu:/in/out").exits(0);
    cluster.tenant("copy hq:/small cloud/gpu:/in --owner --wait").exits(4);
}

#[test]
fn a_version_that_the_host_protects_is_not_pruned_by_a_publication_under_way() {
    let cluster = two_tenants();
    write_noise(&cluster.path("hq-root/small/one"), 100);
    cluster.with("cloud", "inbox create gpu:/in --guest acme --allow delete").exits(0);
    cluster.tenant("copy hq:/small cloud/gpu:/in/a --atomic --keep 1 --wait").exits(0);
    let slow = cluster.tenant("copy hq:/data cloud/gpu:/in/b --atomic --keep 1 --max-rate 1Mbit/s -q").id();
    cluster.with("cloud", "inbox create gpu:/in/a --guest acme").exits(0);
    cluster.tenant(&format!("wait {slow}")).exits(4);
    assert!(cluster.path("gpu-root/in/a/one").exists());
}
