//! Transfers whose trees overlap.

use serde_json::json;

use crate::support::*;

#[test]
fn a_mirror_waits_for_a_copy_into_its_destination_or_its_source() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/x"), 6);
    write_noise(&cluster.path("hq-root/y/own"), 1000);
    write_dataset(&cluster.path("hq-root/back"), 6);
    let first = cluster.tenant("copy hq:/x aidc:/d/sub --max-rate 200kbit/s -q").exits(0).stdout.trim().to_owned();
    cluster.wait_for_bytes(&first, 1);

    let line = "copy aidc:/d/sub hq:/back --delete --checksum --wait -q";
    let mut onward = Daemon::start(&mut cluster.command("acme.context", line), cluster.path("onward.log"));
    onward.wait_for_log(&format!("it waits for transfer {first}"), 1);
    let place = |endpoint, path| json!({"endpoint": endpoint, "path": path});
    let request = json!({"source": place("hq", "/y"), "destination": place("aidc", "/d"), "options": {"delete": true}});
    let (_, mirror) = cluster.post("acme.context", "/v1/transfers", &request);
    assert_eq!(mirror["state"], "paused");
    assert_contains(&mirror["notice"], &first);

    cluster.tenant(&format!("change {first} --max-rate none")).exits(0);
    let mirror =
        cluster.tenant(&format!("wait {} --json --timeout 90s", mirror["id"].as_str().unwrap())).exits(0).json();
    assert_eq!(wait_for("the onward copy", || onward.exit_code()), 0);
    // Each saw the whole result of the one before.
    assert_eq!(cluster.show(&first)["files"]["copied"], 6);
    assert_same_tree(&cluster.path("hq-root/x"), &cluster.path("hq-root/back"));
    assert_same_tree(&cluster.path("hq-root/y"), &cluster.path("aidc-root/d"));
    assert_eq!(mirror["files_deleted"], 10);
}

#[test]
fn of_overlapping_bookings_that_come_at_once_one_is_admitted_and_no_change_gets_round_that() {
    let cluster = Cluster::direct(1000);
    let book = |hours| {
        let start = chrono::Utc::now() + chrono::TimeDelta::hours(hours);
        let place = |endpoint| json!({"endpoint": endpoint, "path": "/data"});
        let request = json!({"source": place("hq"), "destination": place("aidc"), "start": start, "within_s": 3600, "size_bytes": 1000});
        cluster.post("acme.context", "/v1/transfers", &request).1
    };
    let answers = std::thread::scope(|scope| [(); 6].map(|()| scope.spawn(|| book(24))).map(|it| it.join().unwrap()));
    let (admitted, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it["state"] == "scheduled");
    assert_eq!(admitted.len(), 1);
    let id = admitted[0]["id"].as_str().unwrap();
    refused.iter().for_each(|it| assert_contains(&it["refusal"]["detail"], id));

    let earlier = book(20);
    cluster.tenant(&format!("change {} --within 5h", earlier["id"].as_str().unwrap())).fails(7, id);
    assert_eq!(cluster.show(earlier["id"].as_str().unwrap())["deadline"], earlier["deadline"]);
}
