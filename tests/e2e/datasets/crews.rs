//! Several agents on one endpoint.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn start_all(cluster: &mut Cluster, gateways: &[(&'static str, u8)]) {
    gateways.iter().for_each(|&(endpoint, number)| cluster.start_gateway(&Gateway::new(endpoint, number)));
}

fn delivered_by_pair(transfer: &Value) -> Vec<u64> {
    let mut pairs = BTreeMap::new();
    for path in transfer["paths"].as_array().unwrap() {
        *pairs.entry(path["pair"].as_u64()).or_default() += path["delivered_bytes"].as_u64().unwrap();
    }
    pairs.into_values().collect()
}

#[test]
fn two_pairs_split_one_booking_evenly_and_one_of_them_concludes() {
    let mut cluster = Cluster::with_lab(&controlled(&["north hq aidc 60", "south hq aidc 40"]));
    start_all(&mut cluster, &[("hq", 0), ("hq", 1), ("aidc", 0), ("aidc", 1)]);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_dataset(&source, 60);
    write_noise(&copy.join("part-0/extra"), 10);
    let id = cluster.submit("--within 10m --delete --max-rate 50Mbit/s");
    let running = cluster.wait_for_bytes(&id, 5_000_000);
    let granted: u64 =
        running["paths"].as_array().unwrap().iter().map(|path| path["granted_bps"].as_u64().unwrap()).sum();
    assert!(granted <= 50_000_000 && running["pair_count"] == 2 && running["at_risk"] == false, "{running:#}");
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);

    let transfer = cluster.finish(&id);
    assert_eq!(transfer["files"], json!({"found": 60, "copied": 60, "unchanged": 0, "skipped": 0, "failed": 0}));
    assert!(delivered_by_pair(&transfer).iter().all(|bytes| (29_000_000..31_000_000).contains(bytes)), "{transfer:#}");
    assert_eq!(cluster.with_result(&transfer, "copied"), files_below(&source));
    let [a, b] = [&source, &copy].map(|dir| fs::metadata(dir.join("part-0")).unwrap().modified().unwrap());
    assert_eq!(a, b);
    assert!(!cluster.events(&id).contains("restarted"));

    assert_eq!(cluster.tenant(&format!("verify {id} --exact --json")).exits(0).json()["files"]["unchanged"], 60);
    assert_eq!(cluster.copy("--max-pairs 1").exits(0).json()["pair_count"], 1);
}

#[test]
fn one_file_goes_through_both_pairs_and_is_counted_once() {
    let mut cluster = Cluster::direct(1000);
    start_all(&mut cluster, &[("hq", 1), ("aidc", 1)]);
    let source = cluster.path("hq-root/data/file");
    write_noise(&source, 80 << 20);
    File::options().write(true).open(&source).unwrap().set_len((96 << 20) + 1).unwrap();
    write_noise(&cluster.path("aidc-root/data/file"), 10);

    let transfer = cluster.finish(&cluster.submit("--delete"));
    assert_eq!(transfer["files"], json!({"found": 1, "copied": 1, "unchanged": 0, "skipped": 0, "failed": 0}));
    assert_eq!((&transfer["transferred_bytes"], &transfer["resent_bytes"]), (&json!(80 << 20), &json!(0)));
    let by_pair = delivered_by_pair(&transfer);
    assert_eq!(Vec::from_iter(by_pair.iter().map(|bytes| bytes >> 20)), [48, 32], "{transfer:#}");
    let hashes = Vec::from_iter(cluster.report(&transfer).iter().map(|row| row["blake3"].clone()));
    assert_eq!(hashes, [blake3::hash(&fs::read(&source).unwrap()).to_string()]);

    for flags in ["", "--checksum"] {
        let again = cluster.copy(flags).exits(0).json();
        assert_eq!(again["files"], json!({"found": 1, "copied": 0, "unchanged": 1, "skipped": 0, "failed": 0}));
    }
}

#[test]
fn a_file_that_changes_while_two_pairs_copy_it_is_copied_again_by_one() {
    let mut cluster = Cluster::direct(1000);
    start_all(&mut cluster, &[("hq", 1), ("aidc", 1)]);
    let source = cluster.path("hq-root/data/file");
    write_noise(&source, 70 << 20);
    let id = cluster.submit("--max-rate 40Mbit/s");
    cluster.wait_for_bytes(&id, 1 << 20);
    let file = File::options().write(true).open(&source).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    [0, 69 << 20].iter().for_each(|at| file.write_all_at(b"changed", *at).unwrap());
    file.set_modified(time).unwrap();
    drop(file);
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);

    assert_eq!(cluster.finish(&id)["files"]["copied"], 1);
    assert_contains(cluster.events(&id), "each file now goes through one");
}

#[test]
fn files_are_not_striped_where_those_that_they_replace_must_make_room() {
    if !is_root("striping onto a small volume") {
        return;
    }
    let mut cluster = Cluster::direct(2000);
    start_all(&mut cluster, &[("hq", 1), ("aidc", 1)]);
    let _volume = Volume::mount(&cluster.path("aidc-root/data"), "520m");
    for name in ["a", "b", "c", "d"] {
        write_noise(&cluster.path(&format!("hq-root/data/{name}")), 66 << 20);
        fs::write(cluster.path(&format!("aidc-root/data/{name}")), vec![1; (66 << 20) + 1]).unwrap();
    }
    let id = cluster.submit("");
    assert_eq!(cluster.finish(&id)["resent_bytes"], 0);
    assert_contains(cluster.events(&id), "each file now goes through one");
}

#[test]
fn another_agent_takes_over_within_a_file_and_the_one_that_only_slept_is_fenced() {
    let mut cluster = Cluster::direct(400);
    start_all(&mut cluster, &[("hq", 1), ("aidc", 1)]);
    let source = cluster.path("hq-root/data");
    write_dataset(&source, 6);
    ["x", "y"].iter().for_each(|name| write_noise(&source.join(name), 150 << 20));
    let id = cluster.submit("");
    cluster.wait_for_bytes(&id, 170 << 20);
    cluster.agent("aidc1").signal(Signal::STOP);
    wait_until("the takeover", || cluster.events(&id).contains("the agent of aidc was restarted or replaced"));
    cluster.agent("aidc1").signal(Signal::CONT);

    let transfer = cluster.finish(&id);
    assert_eq!(transfer["files"], json!({"found": 8, "copied": 8, "unchanged": 0, "skipped": 0, "failed": 0}));
    assert!(transfer["resent_bytes"].as_u64().unwrap() <= 64 << 20, "{transfer:#}");
    assert!(cluster.report(&transfer).iter().all(|row| row["blake3"].is_string()));
}

#[test]
fn agents_that_do_not_share_their_storage_neither_lose_nor_scatter_files() {
    let mut cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 6);
    write_noise(&cluster.path("other-root/data/part-0/0"), 10);
    cluster.start_gateway(&Gateway::new("hq", 1).with_root("other-root"));
    let id = cluster.submit("");
    assert_eq!(cluster.finish(&id)["pair_count"], 1);
    assert_contains(cluster.events(&id), "the agents of hq did not see the same files");

    cluster.start_gateway(&Gateway::new("hq", 1));
    cluster.start_gateway(&Gateway::new("aidc", 1).with_root("other-root"));
    let transfer = cluster.tenant("copy hq:/data aidc:/second --wait --json").exits(0).json();
    assert_contains(cluster.events(transfer["id"].as_str().unwrap()), "the agents of aidc do not share their storage");
    let counts = || ["aidc-root/second", "other-root/second"].map(|dir| files_below(&cluster.path(dir)).len());
    wait_until("one whole copy, and no staging", || matches!(counts(), [6, 0] | [0, 6]));
}
