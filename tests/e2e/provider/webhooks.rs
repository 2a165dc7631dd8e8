//! Webhooks, received by a server of the test's own and verified by the Standard Webhooks library.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU16, Ordering},
};

use axum::{Router, body::Bytes, http::StatusCode, routing::post};
use serde_json::json;

use super::*;

struct Receiver {
    url: String,
    status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
}

impl Receiver {
    /// Only host 201 is allowed by the broker's flag. Every answer redirects to the same place, if its status says so.
    fn start(cluster: &Cluster, status: u16) -> Self {
        let listener = cluster.runtime.block_on(tokio::net::TcpListener::bind((cluster.address(201), 0))).unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let receiver = Self { url, status: Arc::new(status.into()), calls: Arc::default() };
        let (status, calls) = (receiver.status.clone(), receiver.calls.clone());
        let answer = async move |headers: HeaderMap, body: Bytes| {
            calls.lock().unwrap().push((headers, body));
            (StatusCode::from_u16(status.load(Ordering::SeqCst)).unwrap(), [("location", "/hook")])
        };
        cluster.runtime.spawn(axum::serve(listener, Router::new().route("/hook", post(answer))).into_future());
        receiver
    }

    /// Each call's id and body.
    fn verified(&self, cluster: &Cluster) -> Vec<(String, Value)> {
        let secret = std::fs::read_to_string(cluster.path("secret")).unwrap();
        let verifier = standardwebhooks::Webhook::new(secret.trim()).unwrap();
        let open = |(headers, body): &(HeaderMap, Bytes)| {
            verifier.verify(body, headers).unwrap();
            (headers["webhook-id"].to_str().unwrap().into(), serde_json::from_slice(body).unwrap())
        };
        self.calls.lock().unwrap().iter().map(open).collect()
    }
}

#[test]
fn events_are_signed_and_kept_through_failures_and_a_crash() {
    let mut cluster = Cluster::direct(40);
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.copy("").exits(0);
    let receiver = Receiver::start(&cluster, 503);
    let line = format!("webhook add {} --events submitted,state_changed --secret-file", receiver.url);
    let hook = cluster.tenant(&format!("{line} secret -q")).id();
    cluster.admin("tenant create rival").exits(0);
    cluster.with("rival", &format!("{line} other")).exits(0);
    let id = cluster.submit("");
    cluster.finish(&id);
    let log =
        |cluster: &Cluster| cluster.tenant(&format!("webhook log {hook} --json")).json().as_array().unwrap().clone();
    wait_until("a retry", || log(&cluster).last().is_some_and(|it| it["attempts"][1]["status"] == 503));

    cluster.broker.kill();
    receiver.status.store(204, Ordering::SeqCst);
    cluster.restart_broker();
    let is_end = |(_, call): &(String, Value)| call["data"]["event"]["state"] == "succeeded";
    wait_until("every delivery", || {
        assert!(cluster.holds(
            "WITH hurried AS (UPDATE deliveries SET next_attempt_at = now() WHERE state = 'pending') SELECT true"
        ));
        receiver.verified(&cluster).iter().any(is_end) && log(&cluster).iter().all(|it| it["state"] == "delivered")
    });
    let calls = std::collections::BTreeMap::from_iter(receiver.verified(&cluster));
    assert_eq!(calls.len(), log(&cluster).len());
    assert_eq!(calls.values().next().unwrap()["type"], "transfer.submitted");
    assert!(
        calls.values().skip(1).all(|call| call["type"] == "transfer.state_changed" && call["data"]["task_id"] == id)
    );
}

#[test]
fn a_redirect_is_not_followed_and_a_delivery_that_is_given_up_can_be_retried() {
    let cluster = Cluster::bare();
    cluster.admin("tenant create acme").exits(0);
    let receiver = Receiver::start(&cluster, 307);
    cluster
        .tenant(&format!("webhook add http://{}/ --secret-file secret", cluster.address(200)))
        .fails(2, "is private");
    let misspelt = json!({"url": receiver.url, "events": ["finished"]});
    assert_eq!(cluster.call("acme", "POST /v1/webhooks", &misspelt).body["field"], "events");
    let hook = cluster.tenant(&format!("webhook add {} --secret-file secret -q", receiver.url)).id();
    let delivery = cluster.tenant(&format!("webhook test {hook} -q")).id();
    let last = || cluster.tenant(&format!("webhook log {hook} --json")).json()[0].clone();
    wait_until("it to be given up", || {
        cluster.holds(
            "WITH hurried AS (UPDATE deliveries SET next_attempt_at = now() WHERE state = 'pending') SELECT true",
        );
        last()["state"] == "failed"
    });
    assert_eq!((last()["attempts"].as_array().unwrap().len(), receiver.verified(&cluster).len()), (10, 10));
    assert_eq!(cluster.tenant("webhook list --json").json()[0]["failed"], 1);

    receiver.status.store(200, Ordering::SeqCst);
    cluster.tenant(&format!("webhook retry {hook} {delivery}")).exits(0);
    wait_until("the delivery", || last()["state"] == "delivered");
    assert!(receiver.verified(&cluster).iter().all(|(id, call)| *id == delivery && call["type"] == "webhook.test"));
}

#[test]
fn one_choice_tells_of_a_failed_night_once_with_its_cause_and_of_a_good_one_never() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let receiver = Receiver::start(&cluster, 204);
    cluster.tenant(&format!("webhook add {} --events needs_attention --secret-file secret", receiver.url)).exits(0);
    let schedule = cluster.with_cron("schedule hq:/data aidc:/data --label team=vision -q", "0 0 29 2 *").id();
    cluster.tenant(&format!("trigger {schedule} --wait")).exits(0);
    write_noise(&cluster.path("hq-root/data/new"), 1);
    write_noise(&cluster.path("aidc-root/data/new/in-the-way"), 1);
    cluster.tenant(&format!("trigger {schedule} --wait")).exits(6);
    cluster.admin(&format!("cancel {schedule}")).exits(0);
    // Calls come in order, so nothing else is on its way.
    let calls = wait_for("both", || Some(receiver.verified(&cluster)).filter(|calls| calls.len() >= 2));
    let [failed, cancelled] = [0, 1].map(|index| &calls[index].1["data"]);
    assert_eq!(
        [&failed["schedule_id"], &failed["endpoints"], &failed["labels"]],
        [&json!(schedule), &json!(["hq", "aidc"]), &json!({"team": "vision"})]
    );
    assert_eq!(failed["cause"], "1 of 3 files failed");
    assert_eq!(cancelled["cause"], "cancelled by an operator");
}
