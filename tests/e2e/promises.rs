//! Promises rest on what agents and transfers measure, and hold when many tasks run at once.

use std::fs;

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::support::*;

/// Nothing is declared of its endpoints.
fn measured(link: &str) -> Cluster {
    let mut cluster = Cluster::bare();
    cluster.populate_with(&topology(&[link]), "");
    cluster
}

fn figure(cluster: &Cluster, endpoint: &str, name: &str) -> Value {
    let endpoint = cluster.tenant(&format!("endpoint show {endpoint} --json")).exits(0).json();
    endpoint["capacity"].as_array().unwrap().iter().find(|it| it["figure"] == name).unwrap().clone()
}

#[test]
fn an_agent_measures_itself_and_leaves_nothing_and_an_operator_can_override_and_reset_that() {
    let mut cluster = measured("line hq aidc 100000");
    wait_until("the self-tests", || {
        ["hq", "aidc"].iter().all(|it| figure(&cluster, it, "writing")["source"] == "self_test")
    });
    assert!(names_in(&cluster.path("hq-root")).is_empty() && names_in(&cluster.path("aidc-root")).is_empty());
    let first = figure(&cluster, "aidc", "writing");
    assert_eq!(first["planned"].as_u64(), first["measured"].as_u64().map(|it| it / 2));
    let quote = "quote hq aidc --size 10TB --within 20m";
    let refused = cluster.tenant(quote).exits(7).stdout;
    assert_contains(&refused, "to raise it: ");
    assert_contains(&refused, "endpoint ");

    cluster.restart_broker();
    assert_eq!(figure(&cluster, "aidc", "writing"), first);
    for name in ["hq", "aidc"] {
        cluster.admin(&format!("endpoint set {name} --max-rate 100Gbit/s --max-files-per-s 100000")).exits(0);
    }
    assert_eq!(figure(&cluster, "aidc", "writing")["source"], "declared");
    assert_contains(cluster.tenant(&format!("{quote} --file-count 100")).exits(0).stdout, "limit      link line");
    cluster.tenant(&format!("{quote} --file-count 0")).fails(2, "between 1 and");

    cluster.admin("endpoint set aidc --max-rate none").exits(0);
    cluster.tenant("endpoint reset aidc").fails(4, "operator");
    cluster.admin("endpoint reset aidc").exits(0);
    wait_until("another self-test", || figure(&cluster, "aidc", "writing")["measured_at"] != first["measured_at"]);
}

#[test]
fn a_read_only_root_is_measured_by_reading_it() {
    let mut cluster = measured("line hq aidc 1000");
    (0..20).for_each(|number| write_noise(&cluster.path(&format!("hq-root/{number}")), 1 << 20));
    cluster.start_agent("hq", "--read-only");
    let changed = || fs::metadata(cluster.path("hq-root")).unwrap().modified().unwrap();
    let before = changed();
    cluster.admin("endpoint reset hq").exits(0);
    wait_until("the self-test", || figure(&cluster, "hq", "writing")["source"] == "assumed");
    assert!(figure(&cluster, "hq", "packets")["measured"].is_u64() && changed() == before);
}

#[test]
fn the_holes_of_a_sparse_file_count_against_its_deadline() {
    let cluster = Cluster::direct(1000);
    fs::create_dir(cluster.path("hq-root/data")).unwrap();
    fs::File::create(cluster.path("hq-root/data/sparse")).unwrap().set_len(1 << 40).unwrap();
    cluster.tenant("copy hq:/data aidc:/data --within 60s").fails(7, "hashes holes");
}

#[test]
fn deadlines_are_counted_once_at_each_endpoint_by_how_they_ended() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let done = cluster.finish(&cluster.submit("--within 1h"));
    cluster.tenant("copy hq:/data aidc:/patient --wait").exits(0);
    cluster.tenant("copy hq:/missing aidc:/x --size 1MB --within 1h --wait").exits(3);
    let cancelled = cluster.tenant("copy hq:/data aidc:/y --within 1h --max-rate 100kbit/s -q").exits(0).stdout;
    cluster.tenant(&format!("cancel {cancelled}")).exits(0);
    for name in ["hq", "aidc"] {
        let counted = &cluster.tenant(&format!("endpoint show {name} --json")).json()["deadlines"];
        let expected = json!([1, 0, 1, done["size_bytes"], 3_600_000]);
        assert_eq!(
            json!(["kept", "missed", "failed", "delivered_bytes", "promised_ms"].map(|it| &counted[it])),
            expected
        );
    }
}

#[test]
fn bookings_for_one_start_are_refused_once_the_ports_are_booked_and_the_others_succeed() {
    let mut cluster = Cluster::with_lab(&controlled(&["north hq aidc 100", "south hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.start_agent("aidc", "--ports 4433-4438");
    let start = (Utc::now() + TimeDelta::seconds(5)).to_rfc3339();
    let book =
        |number| cluster.tenant(&format!("copy hq:/data aidc:/{number} --size 2MB --start {start} --within 10m -q"));
    let ids = [0, 1, 2].map(|number| book(number).exits(0).stdout);
    book(3).fails(7, "endpoint aidc (6 ports");
    ids.iter().for_each(|id| drop(cluster.tenant(&format!("wait {id} --timeout 90s")).exits(0)));
}

#[test]
fn a_crowd_of_transfers_slows_the_reports_and_all_of_them_outlast_a_restart_of_the_broker() {
    let mut cluster = Cluster::direct(1000);
    write_noise(&cluster.path("hq-root/file"), 2_000_000);
    let submit = |number| {
        cluster.tenant(&format!("copy hq:/file aidc:/{number} --size 2MB --max-rate 100kbit/s -q")).exits(0).stdout
    };
    let ids = Vec::from_iter((0..48).map(submit));
    ids.iter().for_each(|id| drop(cluster.wait_for_bytes(id, 1)));
    assert!(cluster.holds("SELECT report_every_ms = 400 FROM planner"));
    cluster.restart_broker();
    ids.iter().for_each(|id| drop(cluster.tenant(&format!("change {id} --max-rate none")).exits(0)));
    for (number, id) in ids.iter().enumerate() {
        cluster.tenant(&format!("wait {id} --timeout 90s")).exits(0);
        assert!(
            fs::read(cluster.path(&format!("aidc-root/{number}/file"))).unwrap()
                == fs::read(cluster.path("hq-root/file")).unwrap()
        );
    }
    wait_until("the grants to go", || cluster.holds("SELECT count(*) = 0 FROM grant_holders"));
}

#[test]
fn an_overloaded_broker_turns_new_tasks_away_and_serves_the_admitted_ones_and_its_readers() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let id = cluster.submit("--max-rate 100kbit/s");
    assert!(cluster.holds("UPDATE planner SET overloaded = true RETURNING true"));
    let body =
        json!({"source": {"endpoint": "hq", "path": "/data"}, "destination": {"endpoint": "aidc", "path": "/new"}});
    let (status, answer) = cluster.curl("acme.context", "POST", "/v1/transfers", &["--json", &body.to_string()]);
    assert!(status == 503 && answer.contains("too busy"), "{status} {answer}");
    cluster.tenant("quote hq aidc --size 1GB").exits(0);
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.finish(&id);
}

#[test]
fn a_week_of_readings_lets_a_deadline_be_promised_over_a_shared_link() {
    let cluster = Cluster::direct(1000);
    cluster.apply(&topology(&["line hq aidc 1000 shared = true"])).exits(0);
    write_dataset(&cluster.path("hq-root/data"), 2);
    cluster.tenant("copy hq:/data aidc:/data --within 1h").fails(7, "shared link");
    let report = |hours: std::ops::Range<i64>, rate: &str| {
        let line = |hour| format!("line,{},{rate}\n", (Utc::now() - TimeDelta::hours(hour)).to_rfc3339());
        fs::write(cluster.path("traffic.csv"), format!("link,time,rate\n{}", String::from_iter(hours.map(line))))
            .unwrap();
        cluster.admin("link traffic traffic.csv --json")
    };
    report(-2..-1, "0").fails(2, "in the future");
    report(1..2, "2Gbit/s").fails(2, "more than the 1 Gbit/s");
    report(1..2, "fast").fails(2, "line 2");
    cluster.tenant("link traffic traffic.csv").exits(2);
    assert_eq!(report(2..100, "600Mbit/s").exits(0).json()["links"][0]["has_forecast"], false);
    assert_eq!(report(2..200, "600Mbit/s").exits(0).json()["links"][0]["has_forecast"], true);
    assert_eq!(cluster.admin("link list --json").json()[0]["forecast_bps"], 600_000_000);
    cluster.tenant("quote hq aidc --size 200GB --within 1h").fails(7, "link line");
    let done = cluster.finish(&cluster.submit("--within 1h"));
    assert_contains(&done["quote"]["assumptions"], "link line is shared");
}
