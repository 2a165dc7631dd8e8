//! Schedules as they are checked, rehearsed, changed and triggered.

use serde_json::json;

use super::*;

const NIGHTLY: &str = "0 22 * * *";

#[test]
fn a_schedule_is_checked_when_it_is_made_and_a_dry_run_prices_its_month() {
    let cluster = Cluster::direct(1000);
    cluster.admin("tariff set default --currency EUR --per-tb 1000000").exits(0);
    write_dataset(&cluster.path("hq-root/data"), 2);
    cluster.admin("agent invite edge --site metro --tenant acme").exits(0);
    let make = |line: &str| cluster.with_cron(&format!("schedule {line}"), NIGHTLY);
    make("hq:/dtaa aidc:/data")
        .fails(3, "/dtaa: No such file or directory (os error 2); if it is yet to come, set --unchecked");
    make("hq:/data edge:/data").fails(2, "endpoint edge has no agent");
    make("hq:/data aidc:/data --by 6am").fails(2, "--by: write it as a time of day");
    make("hq:/data aidc:/data --atomic").fails(2, "an atomic one needs --replace");

    let rehearsal = make("hq:/data aidc:/data --by 06:00 --dry-run --json").exits(0).json();
    assert_eq!(rehearsal["run"]["files_to_copy"], 2);
    let month =
        json!({"runs": 30, "within_s": 8 * 3600, "price": {"amount": "60.00", "currency": "EUR", "tariff": "default"}});
    assert_eq!(rehearsal["monthly"], month);
    assert_eq!(cluster.with_cron("quote hq aidc --size 2MB --by 06:00 --json", NIGHTLY).json()["monthly"], month);
    assert_eq!((cluster.tenant("list schedules -q").stdout.len(), names_in(&cluster.path("aidc-root")).len()), (0, 0));

    let id = make("hq:/data aidc:/data -q").id();
    make("hq:/data aidc:/data --within 1h").fails(2, &format!("schedule {id} does the same copy"));
    make("hq:/later aidc:/later --unchecked").exits(0);
    let range = make("hq:/data/part-{0..1} aidc:/some -q").id();
    make(&format!("hq:/data aidc:/some --amend {range}")).fails(2, "cannot give, replace or drop a list");
    make(&format!("hq:/data/part-{{0..1}} aidc:/data --amend {id}")).fails(2, "a change takes no range");
}

#[test]
fn a_schedule_keeps_its_id_through_changes_and_its_list_shows_how_the_last_run_went() {
    let mut cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 3);
    let id = cluster
        .with_cron("schedule hq:/data aidc:/data --max-rate 100kbit/s --label team=vision -q", "0 0 29 2 *")
        .id();
    let stale = cluster.call("acme", &format!("GET /v1/schedules/{id}"), &Value::Null).headers["etag"].clone();
    let slow = cluster.tenant(&format!("trigger {id} -q")).id();
    cluster.tenant(&format!("trigger {id}")).fails(2, "runs never overlap");
    cluster.tenant(&format!("trigger {id} --dry-run")).exits(0);
    cluster.tenant(&format!("cancel {slow}")).exits(0);

    cluster.tenant(&format!("pause {id}")).exits(0);
    cluster.tenant(&format!("change {id} --by 06:00 --tz Asia/Tokyo --max-rate none --label tier=gold")).exits(0);
    let token = format!("Bearer {}", cluster.context("acme.context")["token"].as_str().unwrap());
    let headers = [("authorization", &*token), ("if-match", stale.to_str().unwrap())];
    assert_eq!(cluster.http(&format!("PATCH /v1/schedules/{id}"), &headers, &json!({"cron": NIGHTLY})).status, 412);
    write_noise(&cluster.path("aidc-root/data/part-1/1/in-the-way"), 1);
    let run = cluster.tenant(&format!("trigger {id} --wait --json")).exits(6).json();
    assert_eq!((&run["schedule_id"], &run["labels"]), (&json!(id), &json!({"team": "vision", "tier": "gold"})));
    cluster.restart_broker();
    let shown = cluster.show(&id);
    assert_eq!(
        [&shown["state"], &shown["by"], &shown["last_result"]["cause"]],
        ["paused", "06:00", "1 of 3 files failed"]
    );
    assert_contains(cluster.tenant("list schedules").stdout, "  partial  ");
    assert_eq!(cluster.tenant(&format!("list --schedule {id} -q")).stdout.lines().count(), 2);

    let amend =
        |places: &str| cluster.with_cron(&format!("schedule {places} --amend {id} --atomic --replace --json"), NIGHTLY);
    amend("aidc:/data hq:/data").fails(2, "its source stays at endpoint hq");
    amend("hq:/nothing aidc:/whole").exits(3);
    let amended = amend("hq:/data aidc:/whole").exits(0).json();
    assert_eq!((&amended["id"], &amended["by"], &amended["state"]), (&json!(id), &Value::Null, &json!("paused")));
    cluster.tenant(&format!("trigger {id} --wait")).exits(0);
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/whole"));
    assert_eq!(cluster.show(&id)["last_result"]["state"], "succeeded");
}

#[test]
fn an_operator_does_not_see_the_paths_that_a_tenant_gives_its_schedule() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 1);
    let mut command = cluster.command("broker/admin.context", "schedule acme/hq:/data acme/aidc:/known -q");
    let id = run(command.args(["--cron", NIGHTLY])).id();
    let seen = || cluster.admin(&format!("show {id} --json")).exits(0).stdout;
    cluster.tenant(&format!("change {id} --by 06:00")).exits(0);
    assert_contains(seen(), "/known");
    cluster.with_cron(&format!("schedule hq:/data aidc:/private --amend {id}"), NIGHTLY).exits(0);
    assert!(!seen().contains("/private"));
}
