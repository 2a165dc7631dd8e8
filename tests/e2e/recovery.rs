//! Processes that die, and networks that do not let packets through.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

fn underway(megabytes: u64) -> (Cluster, String) {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 60"]));
    write_dataset(&cluster.path("hq-root/data"), megabytes);
    let id = cluster.submit("--within 10m");
    cluster.wait_for_bytes(&id, 5_000_000);
    (cluster, id)
}

#[test]
fn data_flows_while_the_broker_is_dead_and_a_waiting_client_sees_the_end() {
    let (mut cluster, id) = underway(80);
    let mut watcher =
        Daemon::start(&mut cluster.command("acme.context", &format!("watch {id}")), cluster.path("watch.log"));
    watcher.wait_for_log("running", 1);
    cluster.broker.kill();
    let at_death = cluster.link("line").forward.carried_bytes;
    wait_until("more data", || cluster.link("line").forward.carried_bytes > at_death + 5_000_000);
    cluster.restart_broker();

    assert_eq!(cluster.finish(&id)["files"]["copied"], 80);
    assert_eq!(wait_for("the watcher", || watcher.exit_code()), 0);
    assert_eq!(watcher.log().matches("admitted").count(), 1, "the stream resumes where it stopped");
    assert!(!cluster.events(&id).contains("restarted"));
}

#[test]
fn a_transfer_that_ends_while_the_broker_is_dead_is_settled_afterwards() {
    let (mut cluster, id) = underway(20);
    cluster.broker.kill();
    wait_until("the last file", || names_in(&cluster.path("aidc-root/data")) == ["part-0", "part-1", "part-2"]);
    cluster.restart_broker();
    assert_eq!(cluster.finish(&id)["files"]["copied"], 20);
}

#[test]
fn the_database_is_restarted_if_it_is_killed() {
    let (cluster, id) = underway(40);
    let pid = fs::read_to_string(cluster.path("broker/postgres/data/postmaster.pid"))
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    wait_until("the database", || {
        fs::read_to_string(cluster.path("broker/postgres.log")).unwrap().matches("ready to accept").count() == 2
    });
    cluster.finish(&id);
}

#[test]
fn after_either_agent_is_killed_the_transfer_pauses_and_then_keeps_the_files_it_has() {
    let (mut cluster, id) = underway(60);
    for (name, bytes) in [("aidc", 15_000_000), ("hq", 35_000_000)] {
        cluster.wait_for_bytes(&id, bytes);
        cluster.agent(name).kill();
        let paused = cluster
            .wait_for_transfer(&id, "the pause", |it| it["state"] == "paused" && it["paths"][0]["held_bps"] == 0);
        assert_contains(&paused["notice"], &format!("the agent of {name} is not connected"));
        cluster.start_agent(name, "");
    }
    let transfer = cluster.finish(&id);
    assert_eq!(transfer["files"], json!({"found": 60, "copied": 60, "unchanged": 0, "skipped": 0, "failed": 0}));
    assert!(cluster.link("line").forward.carried_bytes < 85_000_000);
}

#[test]
fn a_source_that_comes_back_empty_is_not_taken_for_a_finished_copy() {
    let (mut cluster, id) = underway(60);
    cluster.agent("hq").kill();
    fs::rename(cluster.path("hq-root/data"), cluster.path("hq-root/unmounted"))
        .and(fs::create_dir(cluster.path("hq-root/data")))
        .unwrap();
    cluster.start_agent("hq", "");
    let says_so = |it: &serde_json::Value| it["notice"].as_str().is_some_and(|notice| notice.contains("is now empty"));
    assert_eq!(cluster.wait_for_transfer(&id, "the pause", says_so)["state"], "paused");
    fs::rename(cluster.path("hq-root/unmounted"), cluster.path("hq-root/data")).unwrap();
    cluster.finish(&id);
}

#[test]
fn a_cancel_with_an_agent_offline_still_releases_and_cleans_up() {
    let (mut cluster, id) = underway(60);
    cluster.agent("aidc").kill();
    cluster.tenant(&format!("cancel {id}")).exits(0);
    cluster.wait_for_release(&id);
    assert_eq!(cluster.show(&id)["state"], "cancelled");
    let copy = cluster.path("aidc-root/data");
    let staged = || names_in(&copy).iter().any(|name| name.starts_with(".spanlease-"));
    assert!(staged());
    cluster.start_agent("aidc", "");
    wait_until("the clean-up", || !staged());
}

#[test]
fn when_no_udp_gets_through_the_address_and_port_are_named() {
    let cluster = Cluster::with_lab(&topology(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.cut("line", true);
    for flags in ["", "--size 1MB --wait"] {
        let failed = cluster.tenant(&format!("copy hq:/data aidc:/data --json {flags}")).exits(1).json();
        assert_eq!(failed["error"]["code"], "unreachable");
        assert_contains(
            &failed["error"]["detail"],
            &format!("{}:{}", cluster.address(102), failed["paths"][0]["steering"]["destination_port"]),
        );
    }
}
