use std::process::Command;

use super::{
    nsi_mock::{Mock, PORT, PROVIDER, REQUESTER},
    *,
};

fn flags(cluster: &Cluster) -> String {
    format!(
        "controller register carrier --driver nsi --url https://{}:8443/ --ca ca.pem --credentials-file identity.pem {TERMS} \
         --provider-nsa {PROVIDER} --requester-nsa {REQUESTER} --reply-to https://{}:8444/nsi \
         --attach line:hq={PORT}1?vlan=100 --attach line:aidc={PORT}2?vlan=100",
        cluster.address(202),
        cluster.address(200),
    )
}

fn start(cluster: Cluster) -> (Cluster, Mock) {
    let mock = Mock::start(&cluster);
    cluster.admin(&flags(&cluster)).exits(0);
    (cluster, mock)
}

fn release(cluster: &Cluster, mock: &Mock, id: &str) {
    cluster.tenant(&format!("release {id}")).exits(0);
    wait_until("nothing to be booked", || mock.provider().live().is_empty());
}

fn booked(mock: &Mock) -> Vec<(u64, i64)> {
    mock.provider()
        .live()
        .iter()
        .filter_map(|it| it.committed)
        .map(|it| (it.megabits, (it.end - it.start).num_minutes()))
        .collect()
}

#[test]
fn a_reservation_is_answered_only_when_the_provider_has_booked_or_refused_its_circuit() {
    let (cluster, mock) = start(Cluster::bare());
    add_endpoints(&cluster, &[LINE]);
    let reserve = |terms: &str| cluster.tenant(&format!("reserve hq aidc -q --for 1h --rate {terms}"));
    reserve(&format!("10Mbit/s {} --dry-run", start_in_days(1))).exits(0);
    assert!(mock.provider().operations.is_empty());
    let id = reserve(&format!("10Mbit/s {}", start_in_days(1))).id();
    assert_eq!(
        (booked(&mock), mock.provider().operations.join(" ")),
        (vec![(20, 60)], "reserve reserveCommit provision".into())
    );
    cluster.tenant(&format!("change {id} --rate 50Mbit/s --for 2h")).exits(0);
    assert_eq!(
        (booked(&mock), mock.provider().operations[3..].join(" ")),
        (vec![(100, 120)], "modify reserveCommit".into())
    );

    mock.provider().add_foreign(Utc::now() + TimeDelta::hours(27), Utc::now() + TimeDelta::hours(50));
    cluster.tenant(&format!("change {id} --for 4h")).fails(7, "the VLAN is taken");
    reserve(&format!("10Mbit/s {}", start_in_days(2)))
        .fails(7, "its carrier, which has refused 20 Mbit/s: the VLAN is taken (NSI error 00704)");
    mock.provider().most = 20;
    reserve(&format!("50Mbit/s {}", start_in_days(3))).fails(7, "the trunk is full");
    wait_until("the refused ones to go", || mock.provider().live().len() == 1);
    assert_eq!((booked(&mock), &cluster.show(&id)["at_risk"]), (vec![(100, 120)], &false.into()));

    // Several at once, for the same time, share a circuit.
    let shared = format!("5Mbit/s {}", start_in_days(4));
    let ids = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| reserve(&shared).id())).map(|it| it.join().unwrap())
    });
    assert_eq!(booked(&mock), [(100, 120), (20, 60)]);
    ids.iter().for_each(|id| drop(cluster.tenant(&format!("cancel {id}")).exits(0)));
    wait_until("the small circuit to go", || booked(&mock) == [(100, 120)]);
    release(&cluster, &mock, &id);
    assert!(mock.provider().reservations.iter().any(|it| it.description == "voice" && !it.is_terminated));
}

#[test]
fn a_transfer_with_no_other_way_brings_its_circuit_up_and_gives_it_back() {
    let (cluster, mock) = start(Cluster::with_lab(&topology(&["line hq aidc 100"])));
    cluster.apply(&topology(&[LINE])).exits(0);
    cluster.cut("line", true);
    write_dataset(&cluster.path("hq-root/data"), 5);
    let mut copy = Daemon::start(
        &mut cluster.command("acme.context", "copy hq:/data aidc:/data --within 20s --wait"),
        cluster.path("copy.log"),
    );
    let code = wait_for("the copy", || {
        cluster.cut("line", mock.provider().in_force() == 0);
        copy.exit_code()
    });
    assert_eq!(code, 0, "{}", copy.log());
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/data"));
    let id = copy.log().split_whitespace().nth(1).unwrap().to_owned();
    assert!(!cluster.events(&id).contains("at_risk"), "{}", cluster.events(&id));
    wait_until("nothing to be booked", || mock.provider().live().is_empty());
    assert!(
        mock.provider().operations.ends_with(&["release", "terminate"].map(String::from)),
        "{:?}",
        mock.provider().operations
    );
}

#[test]
fn lost_answers_a_crash_and_a_rate_limit_leave_one_circuit_and_then_none() {
    let (mut cluster, mock) = start(Cluster::bare());
    add_endpoints(&cluster, &[LINE]);
    let faults = [("reserve", Fault::Lost), ("reserveCommit", Fault::Lost), ("provision", Fault::Limited)];
    let ids = Vec::from_iter((1..).zip(faults).map(|(days, fault)| {
        mock.provider().faults.next = Some(fault);
        let id = cluster.tenant(&format!("reserve hq aidc -q --for 1h --rate 10Mbit/s {}", start_in_days(days))).id();
        assert!(
            mock.provider().faults.next.is_none() && mock.provider().live().len() == days,
            "{:?}",
            mock.provider().operations
        );
        id
    }));

    // The broker dies while the provider holds a change, and its client with it.
    mock.provider().faults.next = Some(("reserve", Fault::Hangs));
    let change = Daemon::start(
        &mut cluster.command("acme.context", &format!("change {} --rate 50Mbit/s", ids[0])),
        cluster.path("change.log"),
    );
    wait_until("the call", || mock.provider().faults.next.is_none());
    drop(change);
    cluster.restart_broker();
    wait_until("the change to be aborted", || mock.provider().operations.contains(&"reserveAbort".into()));
    cluster.tenant(&format!("change {} --rate 50Mbit/s", ids[0])).exits(0);
    assert_eq!(booked(&mock), [(100, 60), (20, 60), (20, 60)]);

    mock.provider().faults.next = Some(("terminate", Fault::Lost));
    cluster.apply(&topology(&["line hq aidc 100"])).exits(0);
    wait_until("the circuit to be forgotten", || controller(&cluster)["circuits"] == serde_json::json!([]));
    assert!(mock.provider().live().is_empty());
}

#[test]
fn a_circuit_in_use_is_never_broken_for_a_change_and_one_that_the_provider_removes_is_booked_again() {
    let (cluster, mock) = start(Cluster::bare());
    add_endpoints(&cluster, &[LINE]);
    mock.provider().modifies = false;
    let id = cluster.tenant("reserve hq aidc -q --for 1h --rate 10Mbit/s").id();
    wait_until_running(&cluster, &id);
    mock.force_end(&cluster);
    wait_until("another circuit", || mock.provider().in_force() == 20);
    wait_until_running(&cluster, &id);
    let reservations = mock.provider().reservations.len();
    cluster.tenant(&format!("change {id} --for 2h")).fails(7, "it cannot modify a circuit that is in use");
    assert_eq!((mock.provider().in_force(), reservations), (20, 2));

    mock.provider().most = 0;
    mock.force_end(&cluster);
    wait_for_risk(&cluster, &id, "the trunk is full");
    release(&cluster, &mock, &id);
}

#[test]
fn a_refused_request_buys_no_lower_tier_and_a_tier_that_is_no_longer_sold_is_given_up() {
    let (cluster, mock) = start(Cluster::bare());
    cluster.admin(&format!("{} --min-period 2h", flags(&cluster))).exits(0);
    add_endpoints(&cluster, &[LINE]);
    let id = cluster.tenant(&format!("reserve hq aidc -q --for 1h --rate 50Mbit/s {}", start_in_days(1))).id();
    assert_eq!(booked(&mock), [(100, 120)]);
    mock.provider().most = 20;
    cluster.tenant("reserve hq aidc --for 1h --rate 50Mbit/s").fails(7, "the trunk is full");
    cluster.admin(&flags(&cluster).replace("--tier 100Mbit/s=3", "")).exits(0);
    assert_eq!(cluster.show(&id)["at_risk"], true);
    wait_until("the lower tier", || booked(&mock) == [(20, 60)]);
    assert_eq!(mock.provider().reservations.iter().filter(|it| it.committed.is_some()).count(), 1);
}

#[test]
fn a_provider_that_stays_silent_is_a_refusal_and_not_a_promise() {
    let cluster = Cluster::bare();
    let mock = Mock::start(&cluster);
    // The certificate is not for this address, so the provider's answers never arrive.
    cluster.admin(&flags(&cluster).replace(".200:8444", ".203:8444")).exits(0);
    add_endpoints(&cluster, &[LINE]);
    let ran = cluster.tenant(&format!("reserve hq aidc --for 1h --rate 10Mbit/s {}", start_in_days(1)));
    ran.fails(7, "no answer came to the broker's URL for replies");
    assert!(booked(&mock).is_empty());
}

#[test]
fn each_side_needs_a_good_certificate_and_other_settings_that_cannot_work_are_refused() {
    let (cluster, mock) = start(Cluster::bare());
    let post = |identity: &[&str]| {
        let flags = [
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            "ca.pem",
            "-d",
            "<x/>",
            &format!("https://{}:8444/nsi", cluster.address(200)),
        ];
        run(Command::new("curl").args(flags).args(identity).current_dir(cluster.dir.path())).stdout
    };
    wait_until("the listener", || post(&["--cert", "identity.pem"]).contains("not an NSI message"));
    assert_eq!([&["--cert", "stranger.pem"][..], &["--cert", "expired.pem"], &[]].map(post), [""; 3]);
    for (old, new, cause) in [
        ("--url https", "--url http", "needs https"),
        ("identity.pem", "ca.pem", "there is no private key"),
        ("--ca ca.pem", "", "needs --ca"),
        ("1?vlan=100", "1?vlan=100-199", "at most one VLAN"),
        ("2?vlan", "1?vlan", "another attachment's too"),
        (PROVIDER, "example.net", "give a URN"),
        ("--reply-to https", "--reply-to http", "give the https URL"),
    ] {
        cluster.admin(&flags(&cluster).replace(old, new)).fails(2, cause);
    }
    cluster.admin(&flags(&cluster).replace("identity.pem", "expired.pem")).exits(0);
    wait_until("the error", || controller(&cluster)["error"].to_string().contains("CertificateExpired"));
    assert!(mock.provider().operations.is_empty() && !cluster.broker.log().contains("PRIVATE KEY"));
}

/// `NSI_FLAGS` has those of `controller register` for a provider on loopback, with link `line` between `hq` and `aidc`.
#[test]
#[ignore = "needs a provider"]
fn another_s_provider_books_changes_starts_and_ends_circuits() {
    let mut cluster = Cluster::bare();
    cluster
        .admin(&format!("controller register carrier --driver nsi {TERMS} {}", std::env::var("NSI_FLAGS").unwrap()))
        .exits(0);
    cluster.populate(&topology(&[LINE]));
    let circuit = |cluster: &Cluster, field: &str| controller(cluster)["circuits"][0][field].take();
    let later = cluster.tenant(&format!("reserve hq aidc -q --for 1h --rate 10Mbit/s {}", start_in_days(1))).id();
    assert_eq!(circuit(&cluster, "booked")[0]["rate_bps"], 20_000_000);
    cluster.tenant(&format!("change {later} --rate 50Mbit/s --for 2h")).exits(0);
    assert_eq!(circuit(&cluster, "booked")[0]["rate_bps"], 100_000_000);
    let now = cluster.tenant("reserve hq aidc -q --for 1h --rate 10Mbit/s").id();
    wait_until_running(&cluster, &now);
    cluster.restart_broker();
    assert_eq!(circuit(&cluster, "rate_bps"), 20_000_000);
    [now, later].iter().for_each(|id| drop(cluster.tenant(&format!("release {id}")).exits(0)));
    let is_empty = || circuit(&cluster, "booked") == serde_json::json!([]) && circuit(&cluster, "rate_bps") == 0;
    wait_until("nothing to be booked", is_empty);
    write_dataset(&cluster.path("hq-root/data"), 5);
    cluster.finish(&cluster.submit("--within 20s"));
    wait_until("nothing to be booked", is_empty);
    assert_eq!([circuit(&cluster, "error"), circuit(&cluster, "refusal")], [Value::Null, Value::Null]);
}
