//! Quotes, changes, tenants' terms, schedules, and plans that follow the network.

use std::fs;

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use spanlease_lab::LabCommand;
use uuid::Uuid;

use crate::{reservations::tomorrow, support::*};

const TWO: [&str; 2] = ["north hq aidc 100", "south hq aidc 100"];

#[test]
fn a_quote_has_a_finish_a_profile_and_the_tenant_s_price_and_books_nothing() {
    let mut cluster = Cluster::direct(10_000);
    cluster.agents.clear();
    cluster.admin("tariff set default --currency eur --per-tb 2 --per-deadline-gbps 1.5 --per-gbps-hour 0.4").exits(0);
    cluster.admin("tariff set gold --currency CHF --per-tb 1").exits(0);
    cluster.tenant("tariff set mine --currency EUR").exits(4);
    for _ in 0..2 {
        let quote = &cluster.tenant("quote hq aidc --size 10TB --within 3h --json").exits(0).json()["quote"];
        assert_eq!(quote["price"], json!({"amount": "31.11", "currency": "EUR", "tariff": "default"}));
        assert_eq!(
            (&quote["profile"][0]["end"], &quote["profile"][0]["rate_bps"]),
            (&quote["guaranteed_finish"], &quote["peak_rate_bps"])
        );
    }
    assert_contains(cluster.tenant("reserve hq aidc --rate 5Gbit/s --for 12h --dry-run").exits(0).stdout, "24.00 EUR");
    assert_contains(cluster.tenant("quote hq aidc --size 10TB --within 1h").fails(7, "link line").stdout, "would fit");
    cluster.admin("tenant set acme --tariff gold").exits(0);
    assert_eq!(cluster.tenant("quote hq aidc --size 10TB -q").exits(0).stdout, "10.00 CHF\n");
    assert_eq!(cluster.tenant("tariff list -q").exits(0).stdout, "gold\n");
    cluster.admin("tariff remove gold").fails(2, "a tenant still has tariff gold");
    assert_eq!(cluster.admin("link list --json").exits(0).json()[0]["peak_booked_bps"], 0);
}

#[test]
fn every_alternative_of_a_refused_transfer_fits() {
    let cluster = Cluster::direct(1000);
    let place = |endpoint| json!({"endpoint": endpoint, "path": "/data"});
    let mut request =
        json!({"source": place("hq"), "destination": place("aidc"), "size_bytes": 100_000_000_000u64, "within_s": 600});
    assert_eq!(cluster.try_alternatives("/v1/transfers", &request).len(), 3);
    (request["within_s"], request["max_rate_bps"], request["start"]) =
        (json!(3600), json!(100_000_000), json!(tomorrow(0)));
    assert!(cluster.try_alternatives("/v1/transfers", &request).contains(&"no limit on its rate".into()));
}

#[test]
fn a_running_transfer_is_paused_changed_and_resumed_without_losing_a_byte() {
    let cluster = Cluster::with_lab(&controlled(&TWO[..1]));
    write_dataset(&cluster.path("hq-root/data"), 60);
    let id = cluster.submit("--within 10m --max-rate 10Mbit/s");
    cluster.wait_for_bytes(&id, 1_000_000);
    assert_eq!(cluster.tenant(&format!("pause {id} --json")).exits(0).json()["state"], "paused");
    let paused =
        cluster.wait_for_transfer(&id, "the stop", |it| it["rate_bps"] == 0 && it["paths"][0]["held_bps"] == 0);

    cluster.tenant(&format!("change {id} --within 5s")).fails(7, "the transfer's own limit of 10 Mbit/s");
    let unchanged = cluster.show(&id);
    assert_eq!((&unchanged["deadline"], &unchanged["state"]), (&paused["deadline"], &paused["state"]));
    // What was on its way at the pause may be reported later.
    assert!(unchanged["transferred_bytes"].as_u64() >= paused["transferred_bytes"].as_u64());
    assert_eq!(unchanged["paths"][0]["held_bps"], 0);
    let changed = cluster.tenant(&format!("change {id} --within 3m --max-rate none --json")).exits(0).json();
    assert!(changed["deadline"].as_str() < paused["deadline"].as_str() && changed["max_rate_bps"].is_null());
    cluster.tenant(&format!("resume {id}")).exits(0);
    cluster.wait_for_transfer(&id, "the full rate", |it| it["paths"][0]["granted_bps"] == 99_000_000);
    cluster.finish(&id);
    assert!(!cluster.events(&id).contains("restarted"));
    cluster.tenant(&format!("change {id} --within 1h")).fails(2, "has already ended");
}

#[test]
fn a_transfer_booked_ahead_needs_its_agents_only_from_its_start() {
    let mut cluster = Cluster::direct(1000);
    cluster.agents.remove("aidc");
    let start = (Utc::now() + TimeDelta::seconds(2)).to_rfc3339();
    let id = cluster.submit(&format!("--start {start} --size 3MB --within 10m"));
    write_dataset(&cluster.path("hq-root/data"), 2);
    cluster.wait_for_transfer(&id, "the wait for an agent", |it| it["state"] == "paused");
    cluster.start_agent("aidc", "");
    cluster.finish(&id);
}

#[test]
fn tenants_share_a_link_by_weight_and_within_their_quota() {
    let mut cluster = Cluster::direct(100);
    cluster.admin("tenant create other").exits(0);
    cluster.admin("tenant set other --weight 3").exits(0);
    cluster.admin("tenant set other --weight 0").fails(2, "a weight lies between");
    cluster.tenant("tenant set acme --weight 9").exits(4);
    let agents = [("hq", 11), ("aidc", 12)].map(|(site, host)| {
        cluster.admin(&format!("agent invite {site} --site {site} --tenant other --out {host}.invite")).exits(0);
        fs::create_dir(cluster.path(&format!("{host}-root"))).unwrap();
        let address = cluster.address(host);
        let line = format!(
            "agent run --dir {host} --invite {host}.invite --root {host}-root --bind {address} --advertise {address}"
        );
        (host.to_string(), Daemon::start(&mut cluster.command("", &line), cluster.path(&format!("{host}.log"))))
    });
    cluster.agents.extend(agents);
    write_noise(&cluster.path("hq-root/data/file"), 500_000_000);
    fs::create_dir(cluster.path("11-root/data")).unwrap();
    fs::hard_link(cluster.path("hq-root/data/file"), cluster.path("11-root/data/file")).unwrap();
    let own = cluster.submit("--within 1h");
    let other = wait_for("the other agents", || {
        Some(cluster.admin("copy other/hq:/data other/aidc:/data -q")).filter(|ran| ran.code == 0)
    })
    .stdout;
    let mbit = |id: &str| {
        cluster.admin(&format!("show {id} --json")).json()["paths"][0]["granted_bps"].as_u64().unwrap() / 1_000_000
    };
    wait_until("a quarter and three quarters", || (24..=26).contains(&mbit(&own)) && (72..=74).contains(&mbit(&other)));
    cluster.admin("tenant set other --quota 30Mbit/s --max-tasks 1").exits(0);
    wait_until("the quota", || (mbit(&own), mbit(&other)) == (69, 30));
    cluster.admin("copy other/hq:/data other/aidc:/more").fails(5, "at most 1 unfinished tasks");
}

#[test]
fn a_drain_is_previewed_and_then_moves_a_running_transfer_and_a_reservation() {
    let cluster = Cluster::with_lab(&controlled(&TWO));
    write_dataset(&cluster.path("hq-root/data"), 100);
    let [kept, lost] = ["--rate 30Mbit/s --wait".into(), format!("--rate 150Mbit/s --start {}", tomorrow(0))]
        .map(|flags| cluster.reserve(&format!("{flags} --for 1h")));
    let transfer = cluster.submit("--within 10m --max-rate 90Mbit/s");
    cluster.wait_for_bytes(&transfer, 1);

    let preview = cluster.admin("link drain north --dry-run").exits(0).stdout;
    ["2 tasks would move", "1 task would be put at risk", &lost, "link north is drained; 99 Mbit/s of 150 Mbit/s"]
        .iter()
        .for_each(|part| assert_contains(&preview, part));
    assert_eq!(
        (&cluster.show(&lost)["at_risk"], &cluster.admin("link list --json").json()[0]["drain"]),
        (&json!(false), &Value::Null)
    );
    cluster.tenant("link drain north").exits(4);
    cluster.admin("link drain east").fails(3, "no link named east");

    assert_eq!(cluster.admin("link drain north -q").exits(0).stdout.trim(), lost);
    wait_until("an empty link", || {
        cluster.link("north").forward.booked_bps.is_zero() && cluster.booked("south")[1] >= 30
    });
    assert_contains(cluster.events(&kept), "replanned");
    assert_contains(cluster.admin("link undrain north").exits(0).stdout, "1 task no longer at risk");
    cluster.tenant(&format!("release {kept}")).exits(0);
    cluster.finish(&transfer);
}

#[test]
fn a_controller_s_report_and_a_new_topology_are_planned_for_at_once() {
    let mut cluster = Cluster::with_lab(&controlled(&TWO));
    let id = cluster.reserve(&format!("--rate 80Mbit/s --protect --start {} --for 1h", tomorrow(0)));
    let report = |cluster: &Cluster, link, up, capacity: Value| {
        cluster.call_back(&json!({"type": "link.changed", "link": link, "up": up, "capacity_bps": capacity}))
    };
    assert_eq!(
        [report(&cluster, "north", false, Value::Null), report(&cluster, "east", false, Value::Null)],
        [204, 404]
    );
    assert_contains(
        &cluster.show(&id)["notice"],
        "link north is down; 80 Mbit/s is still guaranteed, but with no protection",
    );
    cluster.restart_broker();
    report(&cluster, "south", true, json!(50_000_000));
    assert_eq!(cluster.show(&id)["pairs"][0]["booked_bps"], 49_500_000);
    assert_eq!(["north", "south"].map(|link| report(&cluster, link, true, Value::Null)), [204; 2]);
    assert_eq!(cluster.show(&id)["at_risk"], false);

    let ducted = controlled(&[
        "north hq aidc 100 risk_groups = ['duct']\n",
        "south hq aidc 90 risk_groups = ['duct']\n",
        "spur hq metro 10",
    ]);
    fs::write(cluster.path("wan.toml"), ducted).unwrap();
    let preview = cluster.admin("topology apply wan.toml --dry-run").exits(0).stdout;
    ["~ link south: capacity from 100 Mbit/s to 90 Mbit/s, risk_groups from none to duct", "+ link spur", &id]
        .iter()
        .for_each(|part| assert_contains(&preview, part));
    assert_eq!(cluster.admin("topology show -q").stdout, "north\nsouth\n");
    assert_eq!(cluster.admin("topology apply wan.toml --json").exits(0).json()["impact"]["risks"][0]["id"], id);
    assert_contains(cluster.admin("topology apply wan.toml").exits(0).stdout, "nothing differs");
}

#[test]
fn an_orphan_is_released_unless_it_may_be_from_before_a_restore() {
    let cluster = Cluster::with_lab(&controlled(&TWO[..1]));
    cluster.reserve("--rate 10Mbit/s --for 1h --wait");
    let status = cluster.lab(LabCommand::Status);
    // This database knows nothing of the time before its first broker started.
    let older = Uuid::new_v7(uuid::Timestamp::from_unix(uuid::NoContext, Utc::now().timestamp() as u64 - 3600, 0));
    for id in [Uuid::now_v7(), older] {
        let allocation =
            spanlease_model::controller::Allocation { id, steering: None, ..status.allocations[0].clone() };
        post_signed(
            &status.controller_url,
            LAB_SECRET,
            &json!({"type": "allocation.set", "allocation": allocation, "callback_url": ""}),
        );
    }
    wait_until("the audit", || {
        let controller = &cluster.admin("controller list --json").json()[0];
        (&controller["orphans_released"], &controller["unknown_allocations"], cluster.booked("north"))
            == (&json!(1), &json!([older]), [20, 20])
    });
}

#[test]
fn a_schedule_runs_never_overlaps_and_reports_runs_that_are_late_or_refused() {
    let cluster = Cluster::with_lab(&controlled(&TWO[..1]));
    write_dataset(&cluster.path("hq-root/data"), 8);
    let schedule = |cron: &str, flags: &str| {
        run(cluster.command("acme.context", &format!("schedule hq:/data aidc:/data -q {flags}")).args(["--cron", cron]))
    };
    schedule("30 2 * *", "").fails(2, "the cron pattern is not understood");
    schedule("30 2 * * *", "--tz Berlin").fails(2, "not an IANA time zone");
    let hopeless = schedule("*/5 * * * * *", "--within 20s --max-rate 1Mbit/s").exits(0).stdout;
    wait_until("a refusal", || cluster.events(&hopeless).contains("run_refused: run"));
    cluster.tenant(&format!("cancel {hopeless}")).exits(0);

    cluster.lab(LabCommand::Controller(spanlease_lab::Behaviour::Refusing));
    let id = schedule("*/5 * * * * *", "--within 8s --tz Europe/Berlin").exits(0).stdout;
    wait_until("a late run, and a skipped one", || {
        ["run_late", "has not finished"].iter().all(|part| cluster.events(&id).contains(part))
    });
    assert_eq!(cluster.events(&id).matches("run_started").count(), 1);
    cluster.lab(LabCommand::Controller(spanlease_lab::Behaviour::Prompt));
    wait_until("two whole runs", || cluster.events(&id).matches("run_succeeded").count() >= 2);
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/data"));
    let paused = cluster.tenant(&format!("pause {id} --json")).exits(0).json();
    assert_eq!(
        (&paused["next_run_at"], &cluster.show(paused["last_run"]["id"].as_str().unwrap())["schedule_id"]),
        (&Value::Null, &paused["id"])
    );
    assert!(!cluster.admin("list schedules").exits(0).stdout.contains("/data"));
}
