//! Reservations, from the command line to the lab's links.

use std::thread;

use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};
use spanlease_lab::LabCommand;
use spanlease_model::Rate;

use crate::support::*;

const TRIANGLE: [&str; 3] = ["line hq aidc 100", "west hq metro 100", "east metro aidc 100"];

/// A time some hours from a fixed hour tomorrow.
pub(crate) fn tomorrow(hours: i64) -> String {
    static FIRST: std::sync::LazyLock<chrono::DateTime<Utc>> =
        std::sync::LazyLock::new(|| Utc::now() + TimeDelta::days(1));
    (*FIRST + TimeDelta::hours(hours)).to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl Cluster {
    pub(crate) fn reserve(&self, flags: &str) -> String {
        self.tenant(&format!("reserve hq aidc -q {flags}")).exits(0).stdout.trim().into()
    }

    /// What the lab carries on a link, in whole Mbit/s each way.
    pub(crate) fn booked(&self, link: &str) -> [u64; 2] {
        let link = self.link(link);
        [link.forward, link.reverse].map(|traffic| traffic.booked_bps.0 / 1_000_000)
    }

    /// Submits a refused request again with each of its alternatives, as a dry run. Returns their descriptions.
    #[track_caller]
    pub(crate) fn try_alternatives(&self, route: &str, request: &Value) -> Vec<String> {
        let (_, refused) = self.post("acme.context", route, request);
        assert_eq!(refused["state"], "refused", "{refused:#}");
        let alternatives = refused["refusal"]["alternatives"].as_array().unwrap();
        for alternative in alternatives {
            let mut changed = request.as_object().unwrap().clone();
            changed.extend(alternative["change"].as_object().unwrap().clone());
            changed.insert("dry_run".into(), true.into());
            let (_, tried) = self.post("acme.context", route, &changed.into());
            assert_eq!(tried["state"], "succeeded", "{alternative}: {tried:#}");
        }
        alternatives.iter().map(|it| it["description"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_reservation_is_provisioned_both_ways_changed_paused_and_released() {
    let cluster = Cluster::with_lab(&controlled(&TRIANGLE[..1]));
    let running = cluster.tenant("reserve hq aidc --rate 5MB/s --for 1h --purpose training --wait").exits(0).stdout;
    assert_contains(&running, "40 Mbit/s (5 MB/s) each way");
    let id = cluster.tenant("list reservations -q").exits(0).stdout.trim().to_owned();
    assert_eq!((cluster.booked("line"), &cluster.show(&id)["state"]), ([40, 40], &json!("running")));
    wait_until("the agents' lanes", || cluster.show(&id)["pairs"][0]["paths"][0]["state"] == "up");

    cluster.tenant(&format!("change {id} --rate 200Mbit/s")).fails(7, "would fit: a rate of 9");
    cluster.tenant(&format!("change {id} --start {}", tomorrow(0))).fails(2, "it has begun");
    cluster.tenant(&format!("change {id} --within 1h")).fails(2, "is a reservation");
    assert_eq!(cluster.show(&id)["rate_bps"], 40_000_000);
    let changed = cluster.tenant(&format!("change {id} --rate 70Mbit/s --for 2h --json")).exits(0).json();
    let end: spanlease_model::Time = changed["end"].as_str().unwrap().parse().unwrap();
    wait_until("the new terms", || {
        cluster.lab(LabCommand::Status).allocations.iter().any(|it| it.forward_bps == Rate::mbit(70) && it.until > end)
    });

    cluster.tenant(&format!("pause {id}")).exits(0);
    wait_until("the pause", || cluster.booked("line") == [0, 0]);
    cluster.tenant("reserve hq aidc --rate 50Mbit/s --for 1m").fails(7, "link line");
    cluster.tenant(&format!("resume {id}")).exits(0);
    wait_until("the return", || cluster.booked("line") == [70, 70]);

    for _ in 0..2 {
        assert_eq!(cluster.tenant(&format!("release {id} --json")).exits(0).json()["state"], "succeeded");
    }
    cluster.wait_for_release(&id);
    cluster.tenant(&format!("pause {id}")).fails(2, "has already ended");
}

#[test]
fn a_window_opens_and_closes_by_itself_even_with_the_broker_down_and_no_agents() {
    let mut cluster = Cluster::with_lab(&controlled(&TRIANGLE[..1]));
    cluster.agents.clear();
    let start = (Utc::now() + TimeDelta::seconds(3)).to_rfc3339();
    let id = cluster.reserve(&format!("--rate 30Mbit/s --start {start} --for 6s"));
    wait_until("the start", || cluster.booked("line") == [30, 30]);
    assert!(Utc::now() + TimeDelta::milliseconds(500) > start.parse::<spanlease_model::Time>().unwrap());
    cluster.broker.kill();
    wait_until("the lease to lapse", || cluster.booked("line") == [0, 0]);
    cluster.restart_broker();
    cluster.tenant(&format!("wait {id}")).exits(0);
}

#[test]
fn of_twenty_at_once_on_two_brokers_exactly_one_wins_and_the_next_window_is_free() {
    let cluster = Cluster::direct(10_000);
    let mut second =
        cluster.command("", "server --dir second --listen 127.0.0.1:0 --secrets-key-file broker/secrets.key");
    let url = format!("postgres://spanlease@localhost/postgres?host={}", cluster.path("broker/postgres").display());
    let mut second = Daemon::start(second.env("DATABASE_URL", url), cluster.path("second.log"));
    second.wait_for_log("serving", 1);
    let line = |hour| format!("reserve hq aidc --rate 6Gbit/s --start {} --for 1h", tomorrow(hour));
    let commands = (0..20).map(|index| cluster.command(["acme.context", "second/admin.context"][index % 2], &line(0)));
    let runs: Vec<_> = commands.map(|mut command| thread::spawn(move || run(&mut command).code)).collect();
    let mut codes: Vec<i32> = runs.into_iter().map(|run| run.join().unwrap()).collect();
    codes.sort_unstable();
    assert_eq!(codes, [&[0][..], &[7; 19]].concat());
    for hour in [-1, 1] {
        cluster.tenant(&line(hour)).exits(0);
        run(&mut cluster.command("second/admin.context", &line(hour))).exits(7);
    }
}

#[test]
fn every_alternative_of_a_refusal_fits_and_a_bad_request_names_its_field() {
    let cluster = Cluster::direct(1000);
    cluster.reserve(&format!("--rate 600Mbit/s --start {} --for 2h", tomorrow(1)));
    let good = json!({"endpoints": ["hq", "aidc"], "rate_bps": 700_000_000, "start": tomorrow(0), "duration_s": 7200});
    let with = |change: Value| {
        Value::Object(
            good.as_object().unwrap().clone().into_iter().chain(change.as_object().unwrap().clone()).collect(),
        )
    };
    let offered = cluster.try_alternatives("/v1/reservations", &good);
    assert!(
        offered.len() == 3
            && offered[0].starts_with("a rate of 3")
            && offered[1] == format!("a start at {}", tomorrow(3)),
        "{offered:?}"
    );
    assert_eq!(
        cluster.try_alternatives("/v1/reservations", &with(json!({"rate_bps": 1_000_000, "protect": true}))),
        ["no protection"]
    );
    assert_eq!(
        cluster.try_alternatives("/v1/reservations", &with(json!({"rate_bps": 1_000_000, "max_rtt_us": 3000}))).len(),
        1
    );

    for (change, status, field) in [
        (json!({"duration_s": null, "end": tomorrow(-1)}), 400, "end"),
        (json!({"start": tomorrow(-48)}), 400, "start"),
        (json!({"duration_s": 0}), 400, "duration_s"),
        (json!({"duration_s": u64::MAX}), 400, "duration_s"),
        (json!({"endpoints": ["hq", "HQ"]}), 400, "endpoints[1]"),
        (json!({"endpoints": ["hq"]}), 400, "endpoints"),
        (json!({"pairs": [["hq", "metro"]]}), 400, "pairs[0]"),
        (json!({"rate_bps": 0}), 400, "rate_bps"),
        (json!({"burst_bps": 1_000_000}), 400, "burst_bps"),
        (json!({"dscp": 26}), 403, "dscp"),
        (json!({"prefixes": {"hq": ["10.1.0.0/16"], "aidc": ["10.2.0.0/16"]}}), 403, "prefixes"),
    ] {
        let (got, problem) = cluster.post("acme.context", "/v1/reservations", &with(change));
        assert_eq!((got, &problem["field"]), (status, &json!(field)), "{problem}");
    }
}

#[test]
fn three_sites_make_a_mesh_a_ring_or_chosen_pairs_and_other_tenants_see_none_of_it() {
    let cluster = Cluster::with_lab(&controlled(&TRIANGLE));
    cluster.admin("agent invite metro --site metro --tenant acme").exits(0);
    let pairs = |flags: &str| {
        let asked = cluster.tenant(&format!("reserve hq aidc metro --rate 10Mbit/s --for 1h --dry-run --json {flags}"));
        asked.exits(0).json()["pairs"].as_array().unwrap().iter().map(|pair| pair["between"].clone()).collect::<Value>()
    };
    assert_eq!(pairs("--ring"), json!([["hq", "aidc"], ["aidc", "metro"], ["metro", "hq"]]));
    assert_eq!(pairs("--pair hq,aidc --pair metro,aidc"), json!([["hq", "aidc"], ["metro", "aidc"]]));
    let id = cluster.reserve("metro --rate 80Mbit/s --for 1h --wait");
    assert_eq!(["line", "west", "east"].map(|link| cluster.booked(link)), [[80, 80]; 3]);
    assert_eq!(cluster.tenant("list reservations -q").exits(0).stdout.trim(), id);

    cluster.admin("tenant create other").exits(0);
    for (method, tail) in [("GET", ""), ("GET", "/events"), ("PATCH", ""), ("POST", "/release"), ("POST", "/pause")] {
        let route = format!("/v1/reservations/{id}{tail}");
        assert_eq!(
            cluster.curl("other.context", method, &route, &["-d", r#"{"rate_bps": 1000000}"#]).0,
            404,
            "{route}"
        );
    }
    run(&mut cluster.command("other.context", &format!("show {id}"))).exits(3);
    cluster.tenant(&format!("cancel {id}")).exits(0);
    cluster.tenant(&format!("wait {id}")).exits(9);
    cluster.wait_for_release(&id);
}

#[test]
fn prefixes_are_served_on_both_protected_paths_and_burst_on_demand() {
    let cluster = Cluster::with_lab(&controlled(&TRIANGLE));
    cluster.admin("tenant set acme --prefixes 10.1.0.0/16,10.2.0.0/16 --dscps 26").exits(0);
    cluster.admin("tenant create other").exits(0);
    cluster.admin("tenant set other --prefixes 10.0.0.0/8").fails(2, "overlaps");
    let flags = "--rate 20Mbit/s --for 1h --prefix hq=10.1.1.0/24 --prefix aidc=10.2.0.0/16 --dscp 26";
    let id = cluster.reserve(&format!("{flags} --burst 60Mbit/s --protect --wait"));
    let mut held = cluster.lab(LabCommand::Status).allocations;
    held.sort_by_key(|it| it.hops.len());
    let prefixes = |preference| json!({"source": ["10.1.1.0/24"], "destination": ["10.2.0.0/16"], "dscp": 26, "preference": preference});
    assert_eq!(json!(Vec::from_iter(held.iter().map(|it| &it.prefixes))), json!([prefixes(0), prefixes(1)]));
    cluster
        .tenant(&format!("reserve aidc hq {flags}"))
        .fails(2, &format!("reservation {id} serves some of the same packets"));

    wait_until("the burst", || {
        assert_eq!(
            cluster
                .call_back(&json!({"type": "allocation.usage", "allocation_id": held[0].id, "rate_bps": 19_000_000})),
            204
        );
        cluster.booked("line") == [60, 60]
    });
    wait_until("its end", || cluster.booked("line") == [20, 20]);
}

#[test]
fn a_reservation_takes_a_running_transfer_s_spare_rate_but_not_its_deadline() {
    let cluster = Cluster::with_lab(&controlled(&TRIANGLE[..1]));
    write_dataset(&cluster.path("hq-root/data"), 80);
    let transfer = cluster.submit("--within 2m");
    cluster.wait_for_bytes(&transfer, 1);
    cluster.tenant("reserve hq aidc --rate 98Mbit/s --for 3m").exits(7);
    let id = cluster.reserve("--rate 70Mbit/s --for 3m --wait");
    let squeezed = cluster.show(&transfer);
    assert!(squeezed["paths"][0]["granted_bps"].as_u64() <= Some(29_000_000) && squeezed["at_risk"] == false);
    cluster.tenant(&format!("release {id}")).exits(0);
    assert_eq!(cluster.finish(&transfer)["late"], false);
}

#[test]
fn after_a_silent_cut_a_reservation_has_what_fits_on_the_other_path() {
    let cluster = Cluster::with_lab(&controlled(&["north hq aidc 100", "south hq aidc 40"]));
    let id = cluster.reserve("--rate 50Mbit/s --for 1h --wait");
    let has = |rate: u64| {
        let pair = &cluster.show(&id)["pairs"][0];
        pair["in_force_bps"] == rate && pair["booked_bps"] == rate
    };
    cluster.cut("north", true);
    wait_until("the move", || has(39_600_000) && cluster.link("south").forward.booked_bps.0 == 39_600_000);
    assert_contains(&cluster.show(&id)["notice"], "39.6 Mbit/s of 50 Mbit/s is still guaranteed");
    cluster.cut("north", false);
    wait_until("the repair", || has(50_000_000) && cluster.show(&id)["at_risk"] == false);
}
