//! Controllers that refuse, dawdle, fail, forget or steer.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, body::Bytes, http::HeaderMap, routing::post};
use serde_json::{Value, json};
use spanlease_lab::{Behaviour, LabCommand};

use crate::support::*;

/// What the lab's line carries for a scan, with room to spare, and far less than any dataset here.
const SCAN_BYTES: u64 = 900_000;

fn troubled(behaviour: Behaviour) -> (Cluster, String) {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 20);
    cluster.lab(LabCommand::Controller(behaviour));
    let id = cluster.submit("--within 10m");
    (cluster, id)
}

#[test]
fn a_refusal_puts_the_transfer_at_risk_until_the_controller_relents() {
    let (cluster, id) = troubled(Behaviour::Refusing);
    let waiting = cluster.wait_for_transfer(&id, "the risk", |it| it["at_risk"] == true);
    assert_eq!((&waiting["state"], &waiting["transferred_bytes"]), (&json!("scheduled"), &json!(0)));
    assert_contains(&waiting["notice"], "controller lab refused: the lab's controller is set to refuse");
    assert!(cluster.link("line").forward.offered_bytes < SCAN_BYTES);
    cluster.lab(LabCommand::Controller(Behaviour::Prompt));
    cluster.finish(&id);
    assert_contains(cluster.events(&id), "on_track");
}

#[test]
fn nothing_is_granted_until_a_slow_controller_calls_back() {
    let (cluster, id) = troubled(Behaviour::Slow(1500));
    wait_until("the controller to act", || {
        // In this order, a grant that is seen must have come after the booking that is looked at next.
        let granted = cluster.show(&id)["paths"][0]["granted_bps"] != 0;
        let line = cluster.link("line").forward;
        assert!(!line.booked_bps.is_zero() || (!granted && line.offered_bytes < SCAN_BYTES));
        granted
    });
    cluster.finish(&id);
}

#[test]
fn a_controller_that_is_down_is_retried_and_a_failed_release_stays_visible() {
    let (cluster, id) = troubled(Behaviour::Down);
    assert_contains(&cluster.wait_for_transfer(&id, "the risk", |it| it["at_risk"] == true)["notice"], "503");
    assert!(cluster.link("line").forward.offered_bytes < SCAN_BYTES);
    cluster.lab(LabCommand::Controller(Behaviour::Prompt));
    cluster.wait_for_bytes(&id, 1);

    cluster.lab(LabCommand::Controller(Behaviour::Down));
    cluster.tenant(&format!("wait {id}")).exits(0);
    let ended = cluster.wait_for_transfer(&id, "the failed release", |it| {
        it["notice"].to_string().contains("bandwidth is still held")
    });
    assert_eq!(ended["paths"][0]["held_bps"], 99_000_000);
    // What cannot be given back cannot be promised to anyone else either.
    wait_until("a refusal", || {
        cluster.tenant("copy hq:/data aidc:/other --size 100MB --within 2m --dry-run").code == 7
    });
    cluster.lab(LabCommand::Controller(Behaviour::Prompt));
    cluster.finish(&id);
}

#[test]
fn an_allocation_that_the_controller_has_lost_is_made_again() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 50);
    let id = cluster.submit("--within 10m");
    let lost = wait_for("the allocation", || cluster.lab(LabCommand::Status).allocations.pop());
    cluster.lab(LabCommand::Forget(lost.id));
    wait_until("the repair", || cluster.lab(LabCommand::Status).allocations.iter().any(|it| it.version > lost.version));
    assert_contains(cluster.events(&id), "no longer holds what it confirmed");
}

/// A controller written from the contract alone, which sends the agents to other addresses with a DSCP.
#[test]
fn calls_are_signed_and_the_controller_s_steering_is_obeyed() {
    let mut cluster = Cluster::bare();
    let calls = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = calls.clone();
    let answer = async move |headers: HeaderMap, body: Bytes| {
        standardwebhooks::Webhook::new(LAB_SECRET).unwrap().verify(&body, &headers).unwrap();
        let call: Value = serde_json::from_slice(&body).unwrap();
        let mut seen = seen.lock().unwrap();
        if call["type"] == "allocation.list" {
            return Json(json!({"allocations": Vec::from_iter(seen.last())}));
        }
        let mut steering = call["allocation"]["steering"].clone();
        (steering["destination_port"], steering["dscp"]) = (json!(4464), json!(26));
        seen.push(call["allocation"].clone());
        Json(json!({"status": "confirmed", "steering": steering}))
    };
    let listener = cluster.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    cluster.runtime.spawn(axum::serve(listener, Router::new().route("/hook", post(answer))).into_future());
    fs::write(cluster.path("secret"), format!("{LAB_SECRET}\r\n")).unwrap();
    cluster.admin(&format!("controller register lab --url {url} --secret-file secret")).exits(0);
    cluster.populate(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 5);

    let steering = cluster.finish(&cluster.submit("--within 10m"))["paths"][0]["steering"].clone();
    assert_eq!((&steering["destination_port"], &steering["dscp"]), (&json!(4464), &json!(26)));
    let calls = calls.lock().unwrap();
    assert_eq!(calls[0]["hops"], json!([{"link": "line", "from": "hq", "to": "aidc"}]));
    assert_eq!((&calls[0]["forward_bps"], &calls[calls.len() - 1]["forward_bps"]), (&json!(99_000_000), &json!(0)));
    assert!(calls.is_sorted_by_key(|call| call["sequence"].as_u64()));

    let forged = json!({"type": "allocation.decided", "allocation_id": calls[0]["id"], "epoch": 1, "sequence": 1, "decision": {"status": "confirmed"}});
    assert_eq!(cluster.post("", "/v1/controllers/lab/callbacks", &forged).0, 401);
    cluster.admin("controller remove lab").fails(2, "link line still names controller lab");
    cluster.apply(&topology(&["line hq aidc 100"])).exits(0);
    cluster.admin("controller remove lab").exits(0);
    cluster.apply(&controlled(&["line hq aidc 100"])).fails(2, "controller lab is not registered");
    cluster
        .admin("controller register far --url http://controller.invalid/ --secret-file far.secret")
        .fails(2, "can be forged");
}
