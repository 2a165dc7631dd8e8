//! Copies within a reservation.

use serde_json::json;

use super::*;

#[test]
fn a_copy_runs_either_way_on_a_link_that_its_reservation_fills() {
    let cluster = Cluster::with_lab(&controlled(&TWINS[..1])).allowing_loopback();
    let id = cluster.reserve("--rate 99Mbit/s --for 1h --wait");
    let (_, front, server) = cluster.forward(&id, 7100);
    echo(server);
    write_dataset(&cluster.path("hq-root/data"), 40);
    cluster.tenant("copy hq:/data aidc:/data --within 10m").exits(7);

    let copy = cluster.submit(&format!("--reservation {id} --within 10m"));
    cluster.wait_for_bytes(&copy, 1);
    ping(&connect(front)).unwrap();
    let done = cluster.tenant(&format!("wait {copy} --json --timeout 90s")).exits(0).json();
    assert_eq!(
        (&done["reservation_id"], &done["paths"], &done["files"]["copied"]),
        (&json!(id), &json!([]), &json!(40))
    );
    cluster.tenant(&format!("copy aidc:/data hq:/back --reservation {id} --wait")).exits(0);
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("hq-root/back"));
    assert_eq!(cluster.lab(spanlease_lab::LabCommand::Status).allocations.len(), 1);

    let refused = |flags: &str| cluster.tenant(&format!("copy hq:/data aidc:/other --reservation {flags}"));
    refused(&format!("{id} --within 1s")).fails(7, "cannot finish by its deadline");
    refused(&format!("{id} --size 1TB")).fails(7, "cannot finish by the reservation's end");
    refused(&copy).fails(3, "there is no reservation");
    cluster.tenant(&format!("copy hq:/missing aidc:/other --reservation {id}")).exits(3);
    assert!(!cluster.path("aidc-root/other").exists());
}

#[test]
fn a_copy_within_a_reservation_is_paused_restarted_cancelled_and_ended() {
    let mut cluster = Cluster::direct(100);
    let id = cluster.reserve("--rate 20Mbit/s --for 1h --wait");
    write_dataset(&cluster.path("hq-root/data"), 100);
    let within = format!("--reservation {id}");
    let copy = cluster.submit(&within);
    let sent = |cluster: &Cluster| cluster.show(&copy)["transferred_bytes"].as_u64().unwrap();
    for name in ["aidc", "hq"] {
        cluster.wait_for_bytes(&copy, sent(&cluster) + 2_000_000);
        cluster.agent(name).kill();
        cluster.start_agent(name, "");
    }
    cluster.wait_for_bytes(&copy, sent(&cluster) + 2_000_000);

    // Another copy gets through all of its work while this one stands still.
    cluster.tenant(&format!("pause {copy}")).exits(0);
    wait_until("the pause", || cluster.show(&copy)["rate_bps"] == 0);
    write_dataset(&cluster.path("hq-root/small"), 3);
    let other = |name: &str| drop(cluster.tenant(&format!("copy hq:/small aidc:/{name} {within} --wait")).exits(0));
    // What was on its way at the pause arrives and is reported during the first.
    other("first");
    let before = sent(&cluster);
    other("second");
    assert_eq!(sent(&cluster), before);
    cluster.tenant(&format!("resume {copy}")).exits(0);
    cluster.wait_for_bytes(&copy, before + 1_000_000);

    cluster.tenant(&format!("cancel {copy}")).exits(0);
    wait_until("the clean-up", || names_in(&cluster.path("aidc-root/data")).iter().all(|name| !name.starts_with('.')));
    let copy = cluster.submit(&within);
    cluster.wait_for_bytes(&copy, 1);
    cluster.tenant(&format!("release {id} --force")).exits(0);
    cluster.tenant(&format!("wait {copy}")).fails(7, "its reservation has ended");

    let id = cluster.reserve("--rate 99Mbit/s --for 1h");
    cluster.tenant(&format!("copy hq:/data aidc:/data --reservation {id} --wait")).exits(0);
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/data"));
}

#[test]
fn a_release_lets_a_copy_finish_first() {
    let cluster = Cluster::direct(100);
    let id = cluster.reserve("--rate 200kbit/s --for 1h --wait");
    write_dataset(&cluster.path("hq-root/data"), 5);
    let copy = cluster.submit(&format!("--reservation {id}"));
    let waiting = cluster.tenant(&format!("release {id} --timeout 100ms --json")).fails(8, "--force").json();
    assert_eq!((&waiting["state"], &waiting["releasing"]), (&json!("running"), &json!(true)));
    assert_contains(&waiting["notice"], &copy);
    cluster.tenant(&format!("copy hq:/data aidc:/more --reservation {id}")).fails(2, "is being released");

    cluster.tenant(&format!("change {id} --rate 50Mbit/s")).exits(0);
    assert_eq!(cluster.tenant(&format!("release {id} --json")).exits(0).json()["state"], "succeeded");
    assert_eq!(cluster.show(&copy)["state"], "succeeded");
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/data"));
}
