//! API tokens.

use super::*;

#[test]
fn a_token_never_gives_more_than_it_has_nor_outlives_its_maker() {
    let cluster = Cluster::bare();
    cluster.admin("tenant create acme").exits(0);
    let parent = cluster.tenant("token create parent --role member --scopes access,usage --for 1h --json").json();
    cluster.with("parent", "token create x --role admin").fails(4, "the role admin");
    cluster.with("parent", "token create x --scopes usage,transfers").fails(4, "the scope transfers");
    cluster.tenant("token create x --for 800d").fails(2, "732 days");
    let child = cluster.with("parent", "token create child --json").json();
    assert!(["role", "scopes", "expires_at"].iter().all(|field| child[field] == parent[field]), "{child}");
    cluster.with("child", "statement").exits(0);
    cluster.with("child", "list").fails(4, "the scope transfers");
    let admin = cluster.tenant("token list -q").id();
    cluster.with("child", &format!("token revoke {}", admin.lines().next().unwrap())).fails(3, "there is no token");

    cluster.admin(&format!("token revoke {}", parent["id"].as_str().unwrap())).exits(0);
    cluster.with("child", "statement").fails(4, "has been revoked");
    cluster.tenant("token create brief --for 1s").exits(0);
    wait_until("the expiry", || cluster.with("brief", "statement").stderr.contains("has expired"));
}

#[test]
fn revoking_a_token_ends_its_event_streams_and_its_invites() {
    let cluster = Cluster::direct(10);
    let (reservation, token) =
        (cluster.reserve("--rate 1Mbit/s --for 1h"), cluster.tenant("token create watcher -q").id());
    cluster.tenant("token create narrow --scopes transfers").exits(0);
    cluster.with("narrow", &format!("show {reservation}")).fails(4, "the scope reservations");
    let mut command = cluster.command("watcher.context", &format!("watch {reservation}"));
    let mut watch = Daemon::start(&mut command, cluster.path("watch.log"));
    watch.wait_for_log("admitted", 1);
    cluster.with("watcher", "agent invite hq --out late.invite").exits(0);
    cluster.tenant(&format!("token revoke {token}")).exits(0);
    cluster.tenant("agent run --dir late --invite late.invite").fails(4, "revoked");
    assert_eq!(wait_for("the watch to end", || watch.exit_code()), 4);
}
