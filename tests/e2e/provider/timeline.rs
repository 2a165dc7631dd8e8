//! What the portal's charts are drawn from.

use serde_json::json;

use super::*;

#[test]
fn a_booking_shows_in_the_link_s_calendar_and_in_what_is_free() {
    let cluster = Cluster::direct(100);
    let now = chrono::Utc::now();
    let at = |hours| (now + chrono::TimeDelta::hours(hours)).to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    let half_past = (now + chrono::TimeDelta::minutes(150)).to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    let id = cluster.reserve(&format!("--rate 60Mbit/s --start {half_past} --for 10m"));
    cluster.admin(&format!("link drain line --start {} --for 1h", at(3))).exits(0);

    let window = format!("start={}&end={}&steps=4", at(1), at(5));
    let column = |chart: &Value, field: &str| {
        Value::from_iter(chart["steps"].as_array().unwrap().iter().map(|it| it[field].clone()))
    };
    let free = cluster.get("acme", &format!("/v1/availability?source=hq&destination=aidc&{window}"));
    let mbit = column(&free, "rate_bps")
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it.as_f64().unwrap() / 1e6).round())
        .collect::<Vec<_>>();
    assert_eq!(mbit, [99.0, 39.0, 0.0, 99.0]);
    let calendar = cluster.get("broker/admin", &format!("/v1/links/line/calendar?{window}"));
    assert_eq!(column(&calendar, "booked_bps"), json!([[0, 0], [60_000_000, 60_000_000], [0, 0], [0, 0]]));
    assert_eq!(column(&calendar, "drained"), json!([false, false, true, false]));
    assert_eq!((&calendar["tasks"][0]["id"], &calendar["tasks"][0]["peak_rate_bps"]), (&json!(id), &json!(60_000_000)));
    assert_eq!(cluster.call("broker/admin", "GET /v1/links/line/calendar?steps=401", &Value::Null).status, 400);
}

#[test]
fn a_silent_cut_shows_on_its_link_and_in_the_transfer_s_samples() {
    let cluster = Cluster::with_lab(&controlled(&["north hq aidc 10", "south hq aidc 10"]));
    write_dataset(&cluster.path("hq-root/data"), 100);
    let id = cluster.submit("");
    let links = || cluster.get("broker/admin", "/v1/links")["items"].clone();
    wait_until("load on both", || {
        (0..2).all(|n| links()[n]["rate_bps"].as_u64() > Some(0) && links()[n]["tasks"] == 1)
    });
    let samples = |query: &str| {
        cluster.get("acme", &format!("/v1/tasks/{id}/samples{query}"))["items"].as_array().unwrap().clone()
    };
    let before = wait_for("a sample", || samples("").pop());
    cluster.cut("north", true);
    wait_until("the suspicion", || links()[0]["suspect"] == true && links()[1]["suspect"] == false);
    wait_until("a later sample of the cut", || {
        let later = samples(&format!("?after={}", before["at"].as_str().unwrap()));
        assert!(later.iter().all(|sample| sample["at"] != before["at"]));
        let is_cut = |path: &Value| path["links"] == json!(["north"]) && path["state"] == "down";
        later.iter().any(|sample| sample["paths"].as_array().unwrap().iter().any(is_cut))
    });
    wait_until("enough samples for some of their times to round up", || samples("").len() >= 8);
    cluster.tenant(&format!("cancel {id}")).exits(0);
    cluster.wait_for_release(&id);
    let all = samples("");
    for (index, sample) in all.iter().enumerate() {
        assert_eq!(samples(&format!("?after={}", sample["at"].as_str().unwrap())), all[index + 1..]);
    }
}
