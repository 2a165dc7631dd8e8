//! Meters and statements.

use chrono::DateTime;
use serde_json::json;

use super::*;

fn time(value: &Value) -> f64 {
    DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap().timestamp_millis() as f64 / 1e3
}

/// A task's bit-seconds, bytes and charge, in every month from its submission until now.
fn metered(cluster: &Cluster, task: &Value) -> [f64; 3] {
    let months = [&task["created_at"].as_str().unwrap()[..7], &chrono::Utc::now().to_rfc3339()[..7]].map(String::from);
    let statements = std::collections::BTreeSet::from(months)
        .into_iter()
        .map(|it| cluster.tenant(&format!("statement {it} --json")).json());
    let lines =
        statements.flat_map(|it| it["lines"].as_array().unwrap().clone()).filter(|line| line["task_id"] == task["id"]);
    lines.fold([0.0; 3], |[bits, bytes, charge], line| {
        let amount: f64 = line["charges"][0]["amount"].as_str().unwrap().parse().unwrap();
        [
            bits + line["reserved_bit_seconds"].as_f64().unwrap(),
            bytes + line["delivered_bytes"].as_f64().unwrap(),
            charge + amount,
        ]
    })
}

#[test]
fn a_transfer_is_metered_once_and_charged_as_quoted_through_crashes() {
    let mut cluster = Cluster::direct(40);
    cluster.admin("tariff set default --currency EUR --per-tb 1000000 --per-deadline-gbps 10000").exits(0);
    write_dataset(&cluster.path("hq-root/data"), 30);
    let id = cluster.submit("--within 10m");
    cluster.admin("tariff set default --currency EUR --per-tb 1").exits(0);
    cluster.wait_for_bytes(&id, 3_000_000);
    cluster.restart_broker();
    cluster.wait_for_transfer(&id, "progress", |it| it["transferred_bytes"].as_u64() > Some(12_000_000));
    cluster.agent("aidc").kill();
    cluster.restart_broker();
    cluster.start_agent("aidc", "");
    let transfer = cluster.finish(&id);

    let [bits, bytes, charge] = metered(&cluster, &transfer);
    assert_eq!((bytes, &transfer["quote"]["price"]["amount"]), (30e6, &json!("34.00")));
    assert!((charge - 34.0).abs() < 0.011, "{charge}");
    let lasted = time(&transfer["finished_at"]) - time(&transfer["created_at"]);
    assert!((8.0 * bytes..=40e6 * lasted).contains(&bits), "{bits} in {lasted} s");
}

#[test]
fn a_reservation_that_ends_while_the_broker_is_down_is_metered_to_its_end() {
    let mut cluster = Cluster::direct(40);
    cluster.admin("tariff set default --currency EUR --per-gbps-hour 360000").exits(0);
    write_noise(&cluster.path("hq-root/data/checkpoint"), 1_000_000);
    let id = cluster.reserve("--rate 10Mbit/s --for 1h --wait");
    cluster.copy(&format!("--reservation {id}")).exits(0);
    wait_until("its bytes to be counted", || metered(&cluster, &cluster.show(&id))[1] >= 1e6);
    let soon = (chrono::Utc::now() + chrono::TimeDelta::seconds(4)).to_rfc3339();
    let reservation = cluster.call("acme", &format!("PATCH /v1/reservations/{id}"), &json!({"end": soon})).body;
    cluster.broker.kill();
    wait_until("its end to be past", || chrono::Utc::now().timestamp() as f64 > time(&reservation["end"]) + 1.0);
    cluster.restart_broker();
    cluster.tenant(&format!("wait {id}")).exits(0);

    let events = cluster.tenant(&format!("events {id} --json")).exits(0).stdout;
    let mut events = serde_json::Deserializer::from_str(&events).into_iter::<Value>().map(Result::unwrap);
    let seconds = time(&reservation["end"]) - time(&events.find(|it| it["state"] == "running").unwrap()["at"]);
    let [bits, bytes, charge] = metered(&cluster, &reservation);
    assert!((bits / 10e6 - seconds).abs() < 0.003 && (charge - seconds).abs() < 0.02, "{bits}, {charge}, {seconds} s");
    assert!(bytes < 1.1e6, "{bytes}");
}

#[test]
fn a_statement_splits_usage_at_the_month_s_end_and_prices_a_line_for_the_peak() {
    let cluster = Cluster::direct(40);
    cluster.admin("tariff set default --currency EUR --per-gbps-hour 2").exits(0);
    cluster.reserve("--rate 1Mbit/s --for 1h");
    // 10 Gbit/s for two hours on each side of midnight, and 30 more for the half hour after it.
    assert!(cluster.holds(
        "INSERT INTO meter_spans SELECT gen_random_uuid(), 0, began::timestamptz, ended::timestamptz, id, tenant_id, '{aidc,hq}', rate, 'EUR', 2
         FROM tasks, (VALUES ('2020-01-31 22:00Z', '2020-02-01 02:00Z', 10e9), ('2020-02-01 00:00Z', '2020-02-01 00:30Z', 30e9)) spans (began, ended, rate)
         RETURNING true"
    ));
    let [january, february] =
        ["2020-01", "2020-02"].map(|it| cluster.admin(&format!("statement {it} --tenant acme --json")).json());
    let figures = |it: &Value| {
        json!([
            it["reserved_bit_seconds"],
            it["totals"][0]["amount"],
            it["fixed_lines"][0]["peak_rate_bps"],
            it["fixed_line_price"]["amount"]
        ])
    };
    assert_eq!(figures(&january), json!([72_000_000_000_000_u64, "40.00", 10_000_000_000_u64, "14880.00"]));
    assert_eq!(figures(&february), json!([126_000_000_000_000_u64, "70.00", 40_000_000_000_u64, "55680.00"]));
    assert_eq!((february["days"].as_array().unwrap().len(), &february["closed"]), (29, &json!(true)));
    assert_eq!(january["days"][30]["reserved_bit_seconds"], january["lines"][0]["reserved_bit_seconds"]);
    assert_eq!(cluster.tenant("statement 2099-01 --json").json()["days"], json!([]));
    assert_eq!(cluster.call("broker/admin", "GET /v1/statements/2020-01", &Value::Null).body["field"], "tenant");
    assert_eq!(cluster.admin("statement 2020-02 --json").json()[0]["totals"], february["totals"]);

    // A burst of a second on spare capacity needs no line of its own rate.
    assert!(cluster.holds(
"INSERT INTO meter_spans SELECT gen_random_uuid(), 1, '2020-03-02 10:00:00Z', '2020-03-02 10:00:01Z', id, tenant_id, '{aidc,hq}', 864e8, '', 0
         FROM tasks RETURNING true"
));
    assert_eq!(cluster.tenant("statement 2020-03 --json").json()["fixed_lines"][0]["peak_rate_bps"], 1_000_000);
}

#[test]
fn a_reservation_s_price_follows_what_it_has_held_through_a_change_and_an_early_release() {
    let cluster = Cluster::direct(400);
    cluster.admin("tariff set default --currency EUR --per-gbps-hour 1,5").fails(2, "such as 1.5");
    cluster.admin("tariff set default --currency EUR --per-gbps-hour 360000").exits(0);
    let amount = |money: &Value| money["amount"].as_str().unwrap().parse::<f64>().unwrap();
    let id = cluster.reserve("--rate 300Mbit/s --for 1000s --wait");
    let usage = || cluster.get("acme", &format!("/v1/tasks/{id}/usage"));
    wait_until("a second of it", || usage()["reserved_bit_seconds"].as_u64() > Some(300_000_000));
    // It costs 30 a second so far, and 1 a second from now on.
    let lowered = cluster.tenant(&format!("change {id} --rate 10Mbit/s --json")).exits(0).json();
    assert!((1029.0..3000.0).contains(&amount(&lowered["price"])), "{lowered}");
    wait_until("the lower rate", || usage()["held"].as_array().unwrap().len() == 2);
    let released = cluster.tenant(&format!("release {id} --json")).exits(0).json();
    let (usage, [_, _, charge]) = (usage(), metered(&cluster, &released));
    assert_eq!([0, 1].map(|step| &usage["held"][step]["rate_bps"]), [300_000_000, 10_000_000]);
    assert!((amount(&usage["charges"][0]) - charge).abs() < 0.001, "{usage}");
    assert!((charge - 0.02..charge + 300.0).contains(&amount(&released["price"])), "{released}");
    assert_contains(cluster.tenant(&format!("show {id}")).stdout, &format!("charged    {charge:.2} EUR"));
}
