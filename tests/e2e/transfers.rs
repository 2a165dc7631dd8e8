//! Booking, carrying and cancelling transfers.

use std::fs;

use serde_json::json;
use spanlease_lab::LabCommand;

use crate::support::*;

#[test]
fn the_demo_moves_its_data_through_a_cut_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let measured = run(spanlease(dir.path(), "demo --size 120MB --json").env("TMPDIR", dir.path())).exits(0).json();
    assert_eq!(
        (&measured["transfer"]["state"], &measured["verified_files"], &measured["differing"]),
        (&json!("succeeded"), &json!(216), &json!([]))
    );
    assert!(measured["cut_after_seconds"].is_number());
    assert!(
        measured["transfer"]["paths"]
            .as_array()
            .unwrap()
            .iter()
            .all(|path| path["delivered_bytes"].as_u64() > Some(1_000_000))
    );
    assert_eq!(names_in(dir.path()), [""; 0]);
}

#[test]
fn a_path_through_a_transit_site_is_raised_on_both_links_and_given_back() {
    let cluster = Cluster::with_lab(&controlled(&["first hq metro 200", "second metro aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 30);
    let id = cluster.submit("--within 10m");
    let running = cluster.wait_for_bytes(&id, 1);
    assert_eq!(
        (&running["paths"][0]["links"], &running["paths"][0]["enforced_by"]),
        (&json!(["first", "second"]), &json!("controller"))
    );
    for link in ["first", "second"].map(|name| cluster.link(name)) {
        assert_eq!((link.forward.booked_bps.0, link.reverse.booked_bps.0), (99_000_000, 1_980_000));
    }
    assert_eq!(
        cluster.finish(&id)["files"],
        json!({"found": 30, "copied": 30, "unchanged": 0, "skipped": 0, "failed": 0})
    );
    assert!(cluster.link("second").forward.carried_bytes > 30_000_000);
}

#[test]
fn with_no_controller_one_route_is_paced_by_the_agents_alone() {
    let cluster =
        Cluster::with_lab(&topology(&["first hq metro 100", "second metro aidc 100", "spare metro aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 5);
    let transfer = cluster.finish(&cluster.submit("--within 10m"));
    assert_eq!(
        (transfer["paths"].as_array().unwrap().len(), &transfer["paths"][0]["enforced_by"]),
        (1, &json!("agents"))
    );
    assert_contains(cluster.tenant(&format!("show {}", transfer["id"].as_str().unwrap())).stdout, "agents only");
}

#[test]
fn a_line_that_carries_nothing_unbooked_is_raised_for_the_scan_too() {
    let cluster = Cluster::with_lab(&topology(&["line hq aidc 100 controller = 'lab'"]));
    write_dataset(&cluster.path("hq-root/data"), 3);
    cluster.finish(&cluster.submit("--within 10m"));
}

#[test]
fn an_impossible_deadline_is_refused_and_the_one_it_names_is_kept() {
    let cluster = Cluster::with_lab(&controlled(&["first hq metro 200", "second metro aidc 50"]));
    write_dataset(&cluster.path("hq-root/data"), 20);
    let refused =
        cluster.tenant("copy hq:/data aidc:/data --within 2s --json").fails(7, "earliest deadline that fits").json();
    assert_eq!((&refused["state"], &refused["refusal"]["bottlenecks"]), (&json!("refused"), &json!(["link second"])));
    assert!(!cluster.path("aidc-root/data").exists() && cluster.lab(LabCommand::Status).allocations.is_empty());

    let id = cluster.submit(&format!("--within {}s", refused["refusal"]["earliest_within_s"]));
    assert!(cluster.show(&id)["quote"]["guaranteed_finish"].is_string());
    cluster.finish(&id);
}

#[test]
fn of_twenty_requests_at_once_for_most_of_a_link_exactly_one_is_admitted() {
    let mut cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 1);
    // A stopped agent never scans, so the stated volumes stand. Each needs six tenths of the hour.
    cluster.agent("hq").signal(rustix::process::Signal::STOP);
    let request = json!({"source": {"endpoint": "hq", "path": "/data"}, "destination": {"endpoint": "aidc", "path": "/data"}, "within_s": 3600, "size_bytes": 240_000_000_000u64});
    let states: Vec<String> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..20)
            .map(|_| scope.spawn(|| cluster.post("acme.context", "/v1/transfers", &request).1["state"].to_string()))
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let count = |state: &str| states.iter().filter(|it| it.contains(state)).count();
    assert_eq!((count("scheduled"), count("refused")), (1, 19), "{states:?}");
}

#[test]
fn a_dry_run_quotes_and_touches_nothing() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 3);
    let quoted = cluster.tenant("copy hq:/data aidc:/data --within 1h --dry-run --json").exits(0).json();
    assert_eq!((&quoted["size_bytes"], &quoted["files"]["found"]), (&json!(3_000_000), &json!(3)));
    assert_eq!(quoted["quote"]["limits"][0]["what"], "link line");
    cluster.tenant("copy hq:/data aidc:/data --within 1h --size 10TB --dry-run").fails(7, "link line");
    assert_eq!(names_in(&cluster.path("aidc-root")), [""; 0]);
    assert_eq!(cluster.tenant("list --json").json(), json!([]));
    assert!(cluster.link("line").forward.carried_bytes < 1_000_000);
}

#[test]
fn a_cancel_stops_the_traffic_and_gives_the_bandwidth_to_the_next_transfer() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 50"]));
    write_noise(&cluster.path("hq-root/huge/file"), 300_000_000);
    write_dataset(&cluster.path("hq-root/data"), 3);
    let first = cluster.tenant("copy hq:/huge aidc:/huge --within 1h -q").exits(0).stdout.trim().to_owned();
    cluster.wait_for_bytes(&first, 1_000_000);
    let second = cluster.submit("--within 2h");
    assert_eq!(cluster.show(&second)["state"], "scheduled");
    cluster.tenant(&format!("wait {first} --timeout 100ms")).fails(8, "goes on");

    for _ in 0..2 {
        assert_eq!(cluster.tenant(&format!("cancel {first} --json")).exits(0).json()["state"], "cancelled");
    }
    cluster.tenant(&format!("wait {first}")).exits(9);
    cluster.finish(&second);
    cluster.wait_for_release(&first);
    wait_until("the staging directory to go", || names_in(&cluster.path("aidc-root/huge")).is_empty());
    assert!(cluster.link("line").forward.carried_bytes < 200_000_000);
    assert_eq!(cluster.tenant(&format!("cancel {second} --json")).exits(0).json()["state"], "succeeded");
}

#[test]
fn a_transfer_with_no_deadline_keeps_half_the_line_beside_an_urgent_one() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 50"]));
    write_noise(&cluster.path("hq-root/huge/file"), 300_000_000);
    write_dataset(&cluster.path("hq-root/data"), 10);
    let relaxed = cluster.tenant("copy hq:/huge aidc:/huge -q").exits(0).stdout.trim().to_owned();
    cluster.wait_for_bytes(&relaxed, 1);
    let urgent = cluster.submit("--within 10m");
    let half = |it: &serde_json::Value| {
        it["paths"][0]["granted_bps"].as_u64().is_some_and(|rate| (24_000_000..26_000_000).contains(&rate))
    };
    cluster.wait_for_transfer(&urgent, "half of the line", half);
    cluster.wait_for_transfer(&relaxed, "the other half", half);
    cluster.tenant(&format!("wait {urgent}")).exits(0);
    cluster.wait_for_transfer(&relaxed, "the whole line again", |it| it["paths"][0]["granted_bps"] == 49_500_000);
    // The lab's controller refuses whatever would overbook a link.
    assert!(!(cluster.events(&relaxed) + &cluster.events(&urgent)).contains("controller_refused"));
}

#[test]
fn a_transfer_follows_a_new_topology_and_says_when_its_deadline_no_longer_fits() {
    let cluster = Cluster::direct(40);
    write_dataset(&cluster.path("hq-root/data"), 60);
    let id = cluster.submit("--within 3m");
    cluster.wait_for_bytes(&id, 1);
    cluster.apply(&topology(&["narrow hq aidc 1"])).exits(0);
    cluster.wait_for_transfer(&id, "the risk", |it| it["at_risk"] == true && it["paths"][0]["granted_bps"] == 990_000);
    cluster.apply(&topology(&["wide hq aidc 100"])).exits(0);
    cluster.finish(&id);
    assert_contains(cluster.events(&id), "on_track");
    cluster.apply("[[site]]\nname = 'hq'").fails(2, "site aidc cannot be removed while endpoint aidc is there");
}

#[test]
fn a_shared_link_carries_a_transfer_but_guarantees_no_deadline() {
    let cluster = Cluster::with_lab(&topology(&["internet hq aidc 100 shared = true"]));
    write_dataset(&cluster.path("hq-root/data"), 5);
    cluster.tenant("copy hq:/data aidc:/data --within 1h").fails(7, "shared link");
    assert_eq!(cluster.finish(&cluster.submit(""))["paths"][0]["enforced_by"], "none");
}

#[test]
fn each_kind_of_mistake_has_its_own_exit_code_and_names_its_cause() {
    let mut cluster = Cluster::direct(100);
    write_dataset(&cluster.path("hq-root/data"), 1);
    for (line, code, cause) in [
        ("copy hq:/dta aidc:/x", 3, "source /dta: No such file"),
        ("copy paris:/data aidc:/x", 3, "no endpoint named paris"),
        ("copy hq:/data hq:/x", 2, "the same endpoint"),
        ("copy hq:/../etc aidc:/x", 2, "contains \"..\""),
        ("copy /data aidc:/x", 2, "ENDPOINT:/PATH"),
        ("copy hq:/data aidc:/x --max-rate 10G", 2, "bits or bytes"),
        ("copy hq:/data aidc:/x --by 2020-01-01T00:00:00Z", 2, "must be in the future"),
        ("copy hq:/data aidc:/x --within 400d", 2, "at most 366 days"),
        ("copy hq:/data aidc:/x --within 10s --size 1GB --max-rate 1Mbit/s", 7, "own limit of 1 Mbit/s"),
        ("show 00000000-0000-0000-0000-000000000000", 3, "no transfer"),
        ("tenant create other", 4, "only an operator"),
    ] {
        cluster.tenant(line).fails(code, cause);
    }
    fs::write(cluster.path("bad.toml"), topology(&["x hq aidc 100 capcity = 1"])).unwrap();
    cluster.admin("topology apply bad.toml").fails(2, "bad.toml: line 12: unknown field `capcity`");
    cluster.admin("tenant create acme --out broker/admin.context").fails(2, "the context in use");

    cluster.start_agent("aidc", "--read-only");
    cluster.tenant("copy hq:/data aidc:/x").fails(4, "--read-only");
    cluster.admin("agent invite lonely --site metro --tenant acme").exits(0);
    cluster.tenant("copy hq:/data lonely:/x").fails(5, "lonely has no agent connected");
    cluster.broker.kill();
    cluster.tenant("list").fails(5, "cannot reach the broker");
}
