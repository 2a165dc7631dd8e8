use std::fs;

use super::{
    fabric_mock::{CONNECTIONS, Mock, SECRET},
    *,
};

fn register(cluster: &Cluster, mock: &Mock, flags: &str) -> Ran {
    fs::write(cluster.path("login"), format!("\u{feff}broker:{SECRET}\r\n")).unwrap();
    cluster.admin(&format!(
        "controller register carrier --driver fabric --url {} --credentials-file login {flags}",
        mock.url
    ))
}

fn start(terms: &str) -> (Cluster, Mock) {
    let cluster = Cluster::bare();
    let mock = Mock::start(&cluster);
    register(
        &cluster,
        &mock,
        &format!("{terms} --connection line={} --connection spare={}", CONNECTIONS[0], CONNECTIONS[1]),
    )
    .exits(0);
    (cluster, mock)
}

fn wait_until_at_rest(cluster: &Cluster, mock: &Mock) {
    wait_until("the circuit to rest", || {
        let circuit = &controller(cluster)["circuits"][0];
        mock.fabric().in_force() == 1 && circuit["rate_bps"] == 1_000_000 && circuit["planned"] == serde_json::json!([])
    });
}

#[test]
fn one_raise_serves_two_transfers_which_are_never_granted_more_than_is_in_force() {
    let (mut cluster, mock) = start("--tier 1Mbit/s=0.1 --tier 100Mbit/s=3 --lead-time 500ms");
    cluster.populate(&topology(&[LINE]));
    wait_until_at_rest(&cluster, &mock);
    ["data", "other"].into_iter().for_each(|name| write_dataset(&cluster.path(&format!("hq-root/{name}")), 5));
    let later = cluster.tenant("copy hq:/other aidc:/other --within 25s --compress off -q").id();
    let first = cluster.submit("--within 10s --compress off");
    wait_until("both to end", || {
        let transfers = [&first, &later].map(|id| cluster.show(id));
        let granted = transfers.iter().map(|it| it["paths"][0]["granted_bps"].as_u64().unwrap()).max().unwrap();
        assert!(granted < mock.fabric().in_force() * 1_000_000, "{transfers:#?}");
        transfers.iter().all(|it| !it["finished_at"].is_null())
    });
    cluster.finish(&first);
    let later = cluster.show(&later);
    assert_eq!([&later["state"], &later["paths"][0]["enforced_by"]], ["succeeded", "agents"]);
    wait_until_at_rest(&cluster, &mock);
    let fabric = mock.fabric();
    assert_eq!((&fabric.patches[..], fabric.pages), (&[100, 1][..], 2));
    assert!(![controller(&cluster).to_string(), cluster.broker.log()].concat().contains("canary"));
}

#[test]
fn a_lost_answer_a_crash_a_rate_limit_and_an_expired_token_change_nothing_twice_and_leave_nothing_raised() {
    let (mut cluster, mock) = start(TERMS);
    add_endpoints(&cluster, &[LINE]);
    wait_until_at_rest(&cluster, &mock);
    cluster
        .tenant(&format!("reserve hq aidc --rate 10Mbit/s --for 1h {}", start_in(1)))
        .fails(7, "its carrier sells up to 100 Mbit/s, at 3s notice");

    mock.fabric().faults.next = Some(("PATCH", Fault::Lost));
    let low = cluster.tenant("reserve hq aidc --rate 10Mbit/s --for 1h -q").id();
    wait_until_running(&cluster, &low);
    assert_eq!(mock.fabric().in_force(), 20);
    cluster.admin("controller remove carrier").fails(2, "still names");
    register(&cluster, &mock, &format!("{TERMS} --connection line={}", CONNECTIONS[1]))
        .fails(2, "has a circuit on order");

    mock.fabric().faults.next = Some(("PATCH", Fault::Hangs));
    let high = cluster.tenant("reserve hq aidc --rate 50Mbit/s --for 1h -q").id();
    wait_until("the call", || mock.fabric().faults.next.is_none());
    cluster.restart_broker();
    wait_until_running(&cluster, &high);
    assert_contains(cluster.admin("controller list").exits(0).stdout, "100 Mbit/s  100 Mbit/s");

    // The link goes while it is raised.
    mock.fabric().faults.next = Some(("PATCH", Fault::Limited));
    mock.fabric().token += 1;
    cluster.apply(&topology(&["line hq aidc 100"])).exits(0);
    cluster.admin("controller remove carrier").fails(2, "still holds bandwidth");
    wait_until("the circuit to be forgotten", || controller(&cluster)["circuits"] == serde_json::json!([]));
    let mut fabric = mock.fabric();
    assert_eq!((fabric.in_force(), &fabric.patches[..], fabric.faults.next.is_none()), (1, &[20, 100, 1][..], true));
    drop(fabric);
    cluster.admin("controller remove carrier").exits(0);
}

#[test]
fn a_refusal_a_removed_connection_and_refused_credentials_are_each_named() {
    let (mut cluster, mock) = start(TERMS);
    add_endpoints(&cluster, &[LINE]);
    wait_until_at_rest(&cluster, &mock);
    mock.fabric().most = 20;
    let id = cluster.tenant("reserve hq aidc --rate 50Mbit/s --for 10m -q").id();
    wait_for_risk(&cluster, &id, "its carrier, which has refused 100 Mbit/s: the port is full");
    wait_until("the next tier", || mock.fabric().in_force() == 20);
    cluster.tenant(&format!("reserve hq aidc --rate 30Mbit/s --for 1m {}", start_in(300))).fails(7, "the port is full");
    cluster.tenant(&format!("release {id}")).exits(0);
    wait_until_at_rest(&cluster, &mock);
    assert_eq!(mock.fabric().patches, [100, 20, 1]);

    mock.fabric().connections.get_mut(CONNECTIONS[0]).unwrap().is_removed = true;
    let id = cluster.tenant("reserve hq aidc --rate 10Mbit/s --for 10m -q").id();
    wait_for_risk(&cluster, &id, "its connection is DEPROVISIONED");
    assert_eq!((controller(&cluster)["circuits"][0]["rate_bps"].as_u64(), mock.fabric().patches.len()), (Some(0), 3));

    mock.fabric().refuses_login = true;
    cluster.restart_broker();
    wait_until("the error", || controller(&cluster)["error"].to_string().contains("it refuses the credentials"));
    assert!(![controller(&cluster).to_string(), cluster.events(&id), cluster.broker.log()].concat().contains("canary"));
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_cause() {
    let (cluster, mock) = start(TERMS);
    let line = format!("--connection line={}", CONNECTIONS[0]);
    for (flags, cause) in [
        (String::new(), "needs --tier, --lead-time, --connection"),
        (format!("{TERMS} --connection line=7"), "write it like north="),
        (format!("{TERMS} {line} {line}"), "names a link twice"),
        (format!("{TERMS} {line} --connection other={}", CONNECTIONS[0]), "two links have the same connection"),
        (format!("{TERMS} {line} --tier 20Mbit/s=2"), "given twice"),
        (format!("{TERMS} {line} --min-period 32d"), "at most 31 days"),
        (format!("{TERMS} {line} --min-interval 1s"), "a minimum period instead"),
        (format!("--tier 1Gbit/s --lead-time 7h {line}"), "at most 21600000 ms"),
    ] {
        register(&cluster, &mock, &flags).fails(2, cause);
    }
    cluster
        .apply(&topology(&["other hq aidc 100 controller = 'carrier'"]))
        .fails(2, "needs a connection for link other");
    cluster.apply(&topology(&[&format!("{LINE}\nshared = true")])).fails(2, "cannot be shared");
    assert!(mock.fabric().patches.is_empty());
}
