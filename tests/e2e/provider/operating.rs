//! Renaming and removing endpoints, sites and tenants, and looking after invites and agents.

use serde_json::json;

use super::*;

#[test]
fn renames_are_followed_by_schedules_and_limits_and_wait_for_what_depends_on_the_old_name() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 1);
    let first = cluster.submit("--wait");
    let schedule = cluster.with_cron("schedule hq:/data aidc:/nightly -q", "0 0 29 2 *").id();
    cluster.tenant("destinations set --sites hq,aicd").fails(2, "there is no site named aicd");
    cluster.tenant("destinations set --sites hq,aidc").exits(0);
    let reservation = cluster.reserve("--rate 1Mbit/s --for 1h --wait");
    for line in ["endpoint set aidc --name gpu", "endpoint set aidc --site metro", "site rename aidc north"] {
        cluster.admin(line).fails(2, "while tasks use it");
    }
    cluster.admin("tenant rename acme corp").exits(0);
    assert_eq!(cluster.show(&reservation)["tenant"], "corp");
    cluster.tenant(&format!("release {reservation}")).exits(0);
    [&first, &reservation].iter().for_each(|id| cluster.wait_for_release(id));

    cluster.admin("endpoint set aidc --name hq").fails(2, "--name: there is already an endpoint");
    cluster.admin("endpoint set aidc --site metro").fails(2, "data may not go to site metro");
    assert_contains(cluster.admin("site rename aidc north --dry-run").exits(0).stdout, "endpoints that follow: 1");
    cluster.admin("site rename aidc north").exits(0);
    cluster.admin("endpoint set aidc --name gpu").exits(0);
    assert_eq!(cluster.get("acme", "/v1/destinations")["sites"], json!(["hq", "north"]));
    let run = cluster.tenant(&format!("trigger {schedule} --wait --json")).exits(0).json();
    let again = cluster.call("acme", &format!("POST /v1/transfers/{first}/repeat"), &Value::Null).body;
    assert_eq!(
        [&run, &again, &cluster.show(&first)].map(|it| it["destination"]["endpoint"].clone()),
        ["gpu", "gpu", "aidc"]
    );

    std::fs::write(cluster.path("exported.toml"), cluster.admin("topology export").exits(0).stdout).unwrap();
    assert_contains(cluster.admin("topology apply exported.toml").exits(0).stdout, "nothing differs");
    cluster.admin("site remove north --yes").fails(2, "while endpoint gpu is there");
    assert_contains(cluster.admin("site remove metro --yes").exits(0).stdout, "site metro is removed");
}

#[test]
fn what_is_removed_loses_its_access_and_keeps_its_statements_and_history() {
    let cluster = Cluster::direct(1000);
    cluster.admin("tariff set default --currency EUR --per-tb 1000000").exits(0);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let done = cluster.submit("--wait");
    let reservation = cluster.reserve("--rate 1Mbit/s --for 1h");
    cluster.tenant("endpoint remove aidc --yes").exits(4);
    cluster
        .admin("endpoint remove aidc --yes")
        .fails(2, &format!("such as reservation {reservation}; --force cancels them"));
    cluster
        .admin("endpoint remove aidc --force")
        .fails(2, "reservations cancelled: 1\nendpoints removed: 1\nagents revoked: 1");
    assert_ne!(cluster.show(&reservation)["state"], "cancelled");
    cluster.admin("endpoint remove aidc --force --yes").exits(0);
    cluster.wait_for_release(&reservation);
    cluster.copy("").fails(3, "there is no endpoint named aidc");
    assert_contains(cluster.admin("audit --limit 2").stdout, "(acme/aidc)");

    // Its name is free again.
    let invite = cluster.admin("agent invite aidc --site aidc --tenant acme --expires-in 7d --out new.invite -q").id();
    cluster.tenant("agent invite aidc --expires-in 31d").fails(2, "--expires-in: an invite lasts");
    assert_eq!(cluster.tenant("agent invites -q").id(), invite);
    cluster.admin("tenant create rival").exits(0);
    assert_eq!(cluster.with("rival", "agent invites -q").id(), "");
    cluster.with("rival", &format!("agent uninvite {invite}")).exits(3);
    cluster.tenant(&format!("agent uninvite {invite}")).exits(0);
    run(&mut spanlease(cluster.dir.path(), "agent run --dir new-agent --invite new.invite")).exits(4);

    cluster.admin("tenant remove acme --yes").exits(0);
    cluster.tenant("list").exits(4);
    cluster.admin("tenant context acme").exits(3);
    cluster.admin("tenant create acme").fails(2, "a removed one");
    assert_eq!(cluster.admin("tenant list -q").id(), "rival");
    assert_eq!(cluster.admin("list --tenant acme -q").id(), done);
    let month = cluster.admin(&format!("show {done} --json")).json()["finished_at"].as_str().unwrap()[..7].to_owned();
    assert_eq!(cluster.admin(&format!("statement {month} --tenant acme --json")).json()["totals"][0]["amount"], "2.00");
    assert_contains(cluster.admin(&format!("statement {month}")).stdout, "acme (removed)");
}

#[test]
fn an_agent_with_another_root_is_named_when_it_joins_and_gets_no_transfers() {
    let mut cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 4);
    write_noise(&cluster.path("elsewhere/other"), 1);
    cluster.start_gateway(&Gateway::new("hq", 1).with_root("elsewhere"));
    let is_named =
        |cluster: &Cluster| cluster.tenant("agent list").stderr.contains("has nothing in common with that of agent");
    wait_until("it to be named", || is_named(&cluster));
    assert_eq!(cluster.copy("").exits(0).json()["pair_count"], 1);
    cluster.start_gateway(&Gateway::new("hq", 1));
    wait_until("it to be cleared", || !is_named(&cluster));
}

#[test]
fn previews_links_and_the_audit_log_say_what_happens() {
    let mut cluster = Cluster::bare();
    cluster.populate(&topology(&["line hq aidc 100", "west hq metro 100", "east metro aidc 100"]));
    let link = |cluster: &Cluster| cluster.admin("link list --json").json()[0].clone();
    assert_eq!([&link(&cluster)["answers"], &link(&cluster)["suspect"]], [false, false]);
    cluster
        .tenant("reserve hq aidc --rate 1Mbit/s --for 1h --protect")
        .fails(7, "a second path that cannot be steered");
    assert_eq!(cluster.get("acme", "/v1/availability?source=hq&destination=aidc&protect=true")["capacity_bps"], 0);
    assert_contains(cluster.tenant("audit --limit 1").stdout, "create_reservation  refused");

    write_dataset(&cluster.path("hq-root/data"), 20);
    assert_eq!(cluster.copy("--dry-run --size 20MB").exits(0).json()["paths"][0]["state"], "unused");
    let id = cluster.submit("--max-rate 2Mbit/s --within 1h");
    wait_until("the link to carry it", || link(&cluster)["answers"] == true && link(&cluster)["rate_bps"] != 0);
    assert_eq!(cluster.admin("tenant set acme --quota 1Gbit/s --dry-run --json").json()["dry_run"], true);
    assert_eq!(cluster.admin("tenant list --json").json()[0]["terms"]["quota_bps"], Value::Null);
    let drain = |flags: &str| cluster.admin(&format!("link drain line {flags} --json")).exits(0).json();
    let preview = drain("--for 10m --dry-run");
    assert_eq!([&preview["moved"], &drain("--for 10m")["moved"]], [1, 1]);
    drain("");
    cluster.admin("link drain west").exits(0);
    assert_eq!(cluster.admin("link undrain west --dry-run --json").json()["still_at_risk"], 1);
    cluster.admin("link undrain line").exits(0);

    cluster.agent("aidc").kill();
    let away = cluster.wait_for_transfer(&id, "the pause", |it| it["state"] == "paused");
    assert_eq!(
        (&away["rate_bps"], &away["paths"][0]["state"], &away["paused_on_request"]),
        (&json!(0), &json!("unknown"), &json!(false))
    );
    assert_eq!((&link(&cluster)["suspect"], &link(&cluster)["rate_bps"]), (&json!(false), &json!(0)));
}

#[test]
fn a_password_reset_lifts_a_lockout_and_is_in_the_audit_log_by_name() {
    let cluster = Cluster::bare();
    cluster.admin("tenant create acme").exits(0);
    let user =
        cluster.call("acme", "POST /v1/users", &json!({"name": "kim", "role": "member", "password": PASSWORD})).body;
    let sign_in = |password: &str| {
        let headers = [("content-type", "application/json")];
        cluster
            .http("POST /v1/session", &headers, &json!({"tenant": "acme", "name": "kim", "password": password}))
            .status
    };
    (0..10).for_each(|_| assert_eq!(sign_in("not the password"), 401));
    assert_eq!(sign_in(PASSWORD), 429);
    cluster.call("acme", &format!("PATCH /v1/users/{}", user["id"].as_str().unwrap()), &json!({"password": PASSWORD}));
    let entry = &cluster.get("acme", "/v1/audit?limit=1")["items"][0];
    assert_eq!(
        [&entry["subject"], &entry["detail"], &entry["token_name"]],
        ["kim", r#"{"password_reset":true}"#, "context"]
    );
    assert!((200..300).contains(&sign_in(PASSWORD)));
    let refusal = cluster.call("broker/admin", "PATCH /v1/tenants/acme/terms", &json!({"weight": "1,5"})).body;
    assert_eq!(refusal["detail"], "invalid type: string \"1,5\", expected a whole number, such as 15");
}
