//! Path health as users see it: failures, notifications and the doctor.

use std::fs;

use serde_json::Value;
use spanlease_lab::Change;

use crate::support::*;

fn two_paths() -> (Cluster, String) {
    let cluster = Cluster::with_lab(&controlled(&["north hq aidc 40", "south hq aidc 30"]));
    write_noise(&cluster.path("hq-root/data/file"), 400_000_000);
    let id = cluster.submit("--within 80s");
    cluster.wait_for_bytes(&id, 1);
    (cluster, id)
}

fn north(transfer: &Value) -> &Value {
    transfer["paths"].as_array().unwrap().iter().find(|path| path["links"][0] == "north").unwrap()
}

#[test]
fn a_cut_path_gives_its_bandwidth_back_and_gets_it_again_when_repaired() {
    let (cluster, id) = two_paths();
    cluster.cut("north", true);
    let cut =
        cluster.wait_for_transfer(&id, "the re-plan", |it| it["at_risk"] == true && north(it)["held_bps"] == 100_000);
    assert_contains(&cut["notice"], "north: down");
    assert_eq!(cluster.link("north").forward.booked_bps.0, 100_000);

    cluster.cut("north", false);
    let back = cluster.wait_for_transfer(&id, "the return", |it| {
        north(it)["state"] == "up" && north(it)["rate_bps"].as_u64() > Some(30_000_000) && it["limited_by"] == "grant"
    });
    assert!(north(&back)["rtt_us"].as_u64() >= Some(4000) && north(&back)["mtu_bytes"].as_u64() <= Some(1500));
}

#[test]
fn a_path_with_far_less_than_its_grant_is_degraded_and_named_as_the_limit() {
    let (cluster, id) = two_paths();
    cluster.change("north", Change { rate_bps: Some(spanlease_model::Rate::mbit(5)), ..Change::default() });
    let grey = cluster.wait_for_transfer(&id, "the verdict", |it| {
        north(it)["state"] == "degraded" && it["limited_by"] == "path" && it["at_risk"] == true
    });
    assert!(north(&grey)["usable_bps"].as_u64().unwrap() < 30_000_000);
}

#[test]
fn a_router_s_script_takes_a_path_out_of_use_only_with_the_right_key() {
    let (mut cluster, id) = two_paths();
    let agent = cluster.notify_address();
    fs::write(cluster.path("wrong.key"), "x".repeat(32)).unwrap();
    cluster.tenant(&format!("notify north down --to {agent} --key-file wrong.key")).exits(0);
    cluster.agent("hq").wait_for_log("not signed with this agent's key", 1);
    assert!(!cluster.agent("hq").log().contains("a router reports"));

    let notify =
        |words: &str| cluster.tenant(&format!("notify north {words} --to {agent} --key-file notify.key")).exits(0);
    notify("down");
    cluster.wait_for_transfer(&id, "down", |it| {
        north(it)["state"] == "down" && north(it)["rate_bps"].as_u64() < Some(200_000)
    });
    notify("up");
    notify("capacity 10Mbit/s");
    cluster.wait_for_transfer(&id, "the lower rate", |it| {
        north(it)["granted_bps"] == 39_600_000 && north(it)["usable_bps"] == 10_000_000
    });
}

#[test]
fn the_lab_s_routers_announce_their_cuts() {
    let (mut cluster, _) = two_paths();
    cluster.change("north", Change { announce: Some(true), cut: Some(true), ..Change::default() });
    ["hq", "aidc"].iter().for_each(|name| cluster.agent(name).wait_for_log("a router reports link north: Down", 1));
}

#[test]
fn the_doctor_names_each_fault_and_its_fix() {
    let cluster = Cluster::with_lab(&topology(&["line hq aidc 1000"]));
    let healthy = cluster.tenant("doctor hq aidc").exits(0).stdout;
    for part in ["can dial each other", "packets of 14", "UDP buffers are", "its clock is"] {
        assert_contains(&healthy, part);
    }
    cluster.change("line", Change { mtu: Some(1280), delay_us: Some(20_000), ..Change::default() });
    let poor = cluster.tenant("doctor hq aidc").exits(0).stdout;
    for part in ["fix: raise the MTU", "fix: correct the links' one-way `delay`"] {
        assert_contains(&poor, part);
    }
    cluster.cut("line", true);
    assert_contains(
        cluster.tenant("doctor hq aidc").exits(1).stdout,
        &format!("fix: allow UDP ports 4433-4464 in to {}", cluster.address(102)),
    );
}
