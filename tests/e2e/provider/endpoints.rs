//! What an endpoint is declared to manage, and changes to that.

use std::fs;

use serde_json::json;

use super::*;

fn limits(cluster: &Cluster, name: &str) -> Value {
    let all = cluster.admin("endpoint list --json").json();
    let endpoint = all.as_array().unwrap().iter().find(|endpoint| endpoint["name"] == name).unwrap();
    json!([endpoint["site"], endpoint["max_rate_bps"], endpoint["max_files_per_s"]])
}

#[test]
fn an_invite_never_changes_an_endpoint() {
    let cluster = Cluster::direct(100);
    let invite = |flags: &str| cluster.admin(&format!("agent invite lake --tenant acme {flags}"));
    invite("--max-rate 50Mbit/s").fails(2, "a new endpoint needs a site");
    for _ in 0..2 {
        invite("--site hq --max-rate 50Mbit/s --max-files-per-s 100").exits(0);
    }
    invite("").exits(0);
    invite("--max-rate 1Mbit/s").fails(2, "exists already, with 50 Mbit/s");
    invite("--site hq --max-files-per-s 1").fails(2, "exists already, with 100 files/s");
    invite("--site aidc --max-rate 1Mbit/s").fails(2, "already at site hq");
    cluster.admin("agent invite hq --tenant acme --max-rate 1Mbit/s").fails(2, "`spanlease endpoint set`");
    assert_eq!(
        [limits(&cluster, "lake"), limits(&cluster, "hq")],
        [json!(["hq", 50_000_000, 100]), json!(["hq", 10_000_000_000u64, 2000])]
    );
}

#[test]
fn changing_an_endpoint_names_the_promises_that_it_puts_at_risk() {
    let cluster = Cluster::direct(100);
    let set = |flags: &str| cluster.admin(&format!("endpoint set acme/hq --json {flags}")).exits(0).json();
    let reservation = cluster.reserve("--rate 20Mbit/s --for 1h --wait");
    cluster.tenant("endpoint set hq --max-rate 1Mbit/s").exits(4);
    cluster.admin("endpoint set hq").exits(2);
    cluster.admin("endpoint set nowhere --max-rate 1Mbit/s").exits(3);
    assert_eq!(set("--max-rate 5Mbit/s --dry-run")["risks"][0]["id"], reservation);
    assert_eq!(
        (limits(&cluster, "hq"), &cluster.show(&reservation)["at_risk"]),
        (json!(["hq", 10_000_000_000u64, 2000]), &json!(false))
    );
    assert_eq!(set("--max-rate 5Mbit/s")["risks"][0]["id"], reservation);
    assert_eq!(cluster.show(&reservation)["at_risk"], true);
    set("--max-files-per-s 3000");
    assert_eq!(limits(&cluster, "hq"), json!(["hq", 5_000_000, 3000]));
    assert_eq!(set("--max-rate none")["recovered"], 1);
    assert_eq!(limits(&cluster, "hq"), json!(["hq", null, 3000]));

    // At one file a second, these take longer than the deadline allows.
    fs::create_dir_all(cluster.path("hq-root/data")).unwrap();
    (0..600).for_each(|n| fs::write(cluster.path(&format!("hq-root/data/{n}")), vec![0; 100_000]).unwrap());
    let transfer = cluster.submit("--within 5m --max-rate 2Mbit/s");
    assert_eq!(set("--max-files-per-s 1000 --dry-run")["at_risk"], 0);
    assert_eq!(set("--max-files-per-s 1")["risks"][0]["id"], transfer);
}
